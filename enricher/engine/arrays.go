package engine

import (
	"bytes"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/column"
)

// arrays stores each row's array fields, also for a row that does not exist. They are worked out from the
// links only at a front or a cut, so a move, which runs while the context is half read, publishes none that never held.
type arrays struct {
	store   port.Store
	budget  *budget
	jobs    *jobQueue
	planner *planner
	// limit is the most bytes that a row's arrays may have. In place of larger ones, overflow is stored.
	limit int

	// changed says that the round has changed a link.
	changed bool
	// These buffers are reused from row to row.
	key, empty []byte
}

// overflow cannot be taken for fields, which start with avro.Present.
var overflow = []byte{0xff}

func isOverflow(fields []byte) bool { return bytes.Equal(fields, overflow) }

// fields returns a row's array fields as they were last worked out, or overflow. The caller must not change them.
func (a *arrays) fields(rowKey []byte) []byte {
	count := len(a.planner.binding.Arrays)
	if count == 0 {
		return nil
	}
	a.key = appendKey(a.key[:0], arraysSpace, rowKey)
	if stored := a.store.Get(a.key); stored != nil {
		return stored
	}
	if a.empty == nil {
		a.empty = bytes.Repeat([]byte{avro.Present, 0}, count)
	}
	return a.empty
}

// invalidate follows a change of a row's links.
func (a *arrays) invalidate(rowKey []byte) {
	a.changed = true
	a.jobs.add(arraysJob, rowKey)
}

// updateEarly does a row's job before the cut. Its new values must not go out with links that were removed before they were written.
func (a *arrays) updateEarly(rowKey []byte) {
	if a.changed && a.jobs.take(arraysJob, rowKey) {
		a.update(rowKey)
	}
}

// update works a row's arrays out from its links.
func (a *arrays) update(rowKey []byte) (changed bool) {
	var fields []byte
	empty := true
	for i, array := range a.planner.binding.Arrays {
		values, fit := a.gather(byte(i), rowKey, a.limit-len(fields))
		if fit {
			fields = array.AppendField(fields, values)
		}
		if !fit || len(fields) > a.limit {
			fields, empty = overflow, false
			break
		}
		empty = empty && len(values) == 0
	}
	if bytes.Equal(fields, a.fields(rowKey)) {
		return false
	}
	if empty {
		a.store.Delete(key(arraysSpace, rowKey))
	} else {
		a.store.Set(key(arraysSpace, rowKey), fields)
	}
	return true
}

// gather returns the values of a row's links for one array, or stops once the distinct ones are seen to need more than room.
// It drops repeats whenever it has read a quarter of the limit, so it holds at most that much more than room.
func (a *arrays) gather(slot byte, rowKey []byte, room int) (values []column.Field, fit bool) {
	unchecked := 0
	prefix := members(slot, rowKey)
	for _, v := range a.store.Scan(prefix, after(prefix)) {
		values = append(values, slices.Clone(v))
		a.budget.spend(len(v))
		unchecked += len(v)
		if unchecked <= a.limit/4 {
			continue
		}
		unchecked = 0
		values = distinct(values)
		size := 0
		for _, value := range values {
			size += len(value)
		}
		if size > room {
			return nil, false
		}
	}
	return values, true
}

func distinct(values []column.Field) []column.Field {
	slices.SortFunc(values, func(x, y column.Field) int { return bytes.Compare(x, y) })
	return slices.CompactFunc(values, func(x, y column.Field) bool { return bytes.Equal(x, y) })
}
