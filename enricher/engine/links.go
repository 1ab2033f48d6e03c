package engine

import (
	"bytes"
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/view"
)

// link is remembered because its delete carries only its own key. One without a parent adds to no array.
type link struct {
	stamp
	parent []byte // the row's key
	value  column.Field
}

func (e *Engine) link(a *view.Array, at stamp, fields []column.Field, deleted bool) link {
	parent, value := a.Link(fields)
	if deleted || parent == nil {
		return link{}
	}
	return link{at, e.appendOrdered(nil, parent), value}
}

func members(array byte, parent []byte) []byte {
	return avro.AppendBytes(append(key(memberSpace), array), parent)
}

func (e *Engine) changeLink(array byte, linkKey []byte, l link) {
	k := slices.Concat([]byte{linkSpace, array}, linkKey)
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
	e.relinked = true
	if old.parent != nil {
		e.store.Delete(append(members(array, old.parent), linkKey...))
		e.enqueue(arraysJob, old.parent)
	}
	if l.parent != nil {
		e.store.Set(append(members(array, l.parent), linkKey...), l.value)
		e.enqueue(arraysJob, l.parent)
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
