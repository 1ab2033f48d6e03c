package engine

import (
	"bytes"
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/view"
)

// link is a row of an array's table, or of a lookup's. A slot numbers the view's arrays, and then its lookups.
// A link is remembered because its delete carries only its own key. One without a parent adds to no row.
type link struct {
	stamp
	// parent is the row's key for an array, and the rows' pointer for a lookup.
	parent []byte
	value  []byte
}

func (e *Engine) link(a *view.Array, at stamp, fields []column.Field, deleted bool) link {
	parent, value := a.Link(fields)
	if deleted || parent == nil {
		return link{}
	}
	return link{at, e.appendOrdered(nil, parent), value}
}

func members(slot byte, parent []byte) []byte {
	return avro.AppendBytes(append(key(memberSpace), slot), parent)
}

func (e *Engine) changeLink(slot byte, linkKey []byte, l link) {
	k := slices.Concat([]byte{linkSpace, slot}, linkKey)
	r := avro.NewReader(e.store.Get(k))
	old := link{stamp: readStamp(&r), parent: r.Bytes(), value: r.Rest()}
	if l.parent != nil {
		e.store.Set(k, append(avro.AppendBytes(l.append(nil), l.parent), l.value...))
	} else if old.parent != nil {
		e.store.Delete(k)
	}
	if bytes.Equal(old.parent, l.parent) && bytes.Equal(old.value, l.value) {
		return
	}
	if old.parent != nil {
		e.store.Delete(append(members(slot, old.parent), linkKey...))
		e.planRelink(slot, old.parent)
	}
	if l.parent != nil {
		e.store.Set(append(members(slot, l.parent), linkKey...), l.value)
		e.planRelink(slot, l.parent)
	}
}

// planRelink has the cut publish the rows that a change of a parent's links concerns.
func (e *Engine) planRelink(slot byte, parent []byte) {
	if int(slot) < len(e.binding.Arrays) {
		e.relinked = true
		e.enqueue(arraysJob, parent)
		return
	}
	e.matches.forget(slot, parent)
	if e.hasKeys(key(pointerSpace, parent, nil)) { // a row that comes later looks the value up for itself
		e.enqueue(lookupJob, parent)
	}
}

// arrays appends a row's array fields as they were last worked out.
func (e *Engine) arrays(dst, rowKey []byte) []byte {
	if len(e.binding.Arrays) > 0 {
		e.storeKey = appendKey(e.storeKey[:0], arraysSpace, rowKey)
		if stored := e.store.Get(e.storeKey); stored != nil {
			return append(dst, stored...)
		}
	}
	for range e.binding.Arrays {
		dst = append(dst, avro.Present, 0)
	}
	return dst
}

func (e *Engine) settleArrays(rowKey []byte) {
	if e.updateArrays(rowKey) {
		e.settleRow(rowKey, true)
	}
}

// hastenArrays does a row's job before the cut. Its new values must not go out with links that were removed before they were written.
func (e *Engine) hastenArrays(rowKey []byte) {
	if !e.relinked {
		return
	}
	if job := e.job(arraysJob, rowKey); e.store.Get(job) != nil {
		e.store.Delete(job)
		e.updateArrays(rowKey)
	}
}

// updateArrays works a row's arrays out from its links.
func (e *Engine) updateArrays(rowKey []byte) (changed bool) {
	var fields []byte
	empty := true
	for i, a := range e.binding.Arrays {
		var values []column.Field
		prefix := members(byte(i), rowKey)
		for _, v := range e.store.Scan(prefix, after(prefix)) {
			values = append(values, slices.Clone(v))
			e.spend(len(v))
		}
		fields, empty = a.AppendField(fields, values), empty && len(values) == 0
	}
	if bytes.Equal(fields, e.arrays(nil, rowKey)) {
		return false
	}
	if empty {
		e.store.Delete(key(arraysSpace, rowKey))
	} else {
		e.store.Set(key(arraysSpace, rowKey), fields)
	}
	return true
}
