package engine

import (
	"bytes"
	"iter"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/view"
)

// A row keeps the values that it has looked up. They are worked out only at a front or a cut, where the context is one that
// the source had. So a move, which runs while the context is half read, publishes none that never held.

// lookups is a row's part in the view's lookups.
type lookups struct {
	// pointers lists what the row points at, each after its length. The index has an entry for each.
	pointers []byte
	// fields has one for each lookup, and texts the entries of those that are inexact.
	fields []byte
	texts  event.Inexact
}

// appendPointer appends what a value points at: the first lookup that starts from the same column, and the value as text.
func (e *Engine) appendPointer(dst []byte, lookup int, ref view.Ref, fields []column.Field) []byte {
	return nodeID(dst, e.firstAlike(lookup), ref, fields)
}

// firstAlike lets the lookups that start from one column share an index.
func (e *Engine) firstAlike(lookup int) byte {
	all := e.binding.Lookups
	return byte(slices.IndexFunc(all, func(l view.Lookup) bool { return l.From.ID == all[lookup].From.ID }))
}

func (e *Engine) appendPointers(dst []byte, fields []column.Field) []byte {
	for i, l := range e.binding.Lookups {
		if e.firstAlike(i) == byte(i) && !fields[l.From.Index].IsNull() {
			e.newPointer = e.appendPointer(e.newPointer[:0], i, l.From, fields)
			dst = avro.AppendBytes(dst, e.newPointer)
		}
	}
	return dst
}

func eachPointer(pointers []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for r := avro.NewReader(pointers); len(r.Rest()) > 0 && yield(r.Bytes()); {
		}
	}
}

// repoint brings the index from one list of a row's pointers to another.
func repoint(s port.Store, rowKey, old, now []byte) {
	if bytes.Equal(old, now) {
		return
	}
	for pointer := range eachPointer(old) {
		s.Delete(key(pointerSpace, pointer, rowKey))
	}
	for pointer := range eachPointer(now) {
		s.Set(key(pointerSpace, pointer, rowKey), present)
	}
}

// lookupLink returns the link that a row of a lookup's table makes. Its value is the field, and then its inexact entry, if it has one.
func (e *Engine) lookupLink(lookup int, at stamp, ev *event.Event, s *source, fields []column.Field) link {
	l := e.binding.Lookups[lookup]
	if ev.Op == event.Delete || fields[l.To.Index].IsNull() {
		return link{}
	}
	value := event.Inexact(avro.AppendBytes(nil, []byte(fields[l.Value.Index])))
	for name, text := range ev.Inexact.All() {
		if i := s.Index(l.Value.ID); i >= 0 && s.Columns[i].Name == string(name) {
			value = value.Add(e.binding.Columns[len(e.binding.Columns)-len(e.binding.Lookups)+lookup].Name, text)
		}
	}
	return link{at, e.appendPointer(nil, lookup, l.To, fields), value}
}

// lookUp gives a row the values that its pointers lead to now.
func (e *Engine) lookUp(r *row) (changed bool) {
	fields, texts := e.newFields[:0], e.newTexts[:0]
	for i := range e.binding.Lookups {
		var match []byte
		for pointer := range eachPointer(r.pointers) {
			if pointer[0] == e.firstAlike(i) {
				match = e.match(byte(len(e.binding.Arrays)+i), pointer)
			}
		}
		if value := avro.NewReader(match); match != nil {
			fields = append(fields, value.Bytes()...)
			texts = append(texts, value.Rest()...)
		} else {
			fields = append(fields, avro.Null)
		}
	}
	changed = !bytes.Equal(fields, r.fields) || !bytes.Equal(texts, r.texts)
	e.newFields, e.newTexts, r.fields, r.texts = fields, texts, fields, texts
	return changed
}

// match returns the value of the link that a pointer leads to, or nil.
func (e *Engine) match(slot byte, pointer []byte) []byte {
	value, known := e.matches.get(slot, pointer)
	if !known {
		prefix := members(slot, pointer)
		for _, v := range e.store.Scan(prefix, after(prefix)) {
			value = slices.Clone(v)
			break
		}
		e.matches.put(slot, pointer, value)
	}
	return value
}

// settleLookups publishes the rows that have a pointer, if their values have changed.
func (e *Engine) settleLookups(pointer, from []byte) []byte {
	rows := key(pointerSpace, pointer, nil)
	return e.each(rows, after(rows), from, func(k, _ []byte) {
		e.spend(0)
		e.settleRow(k[len(rows):], false)
	})
}

// matches caches the values that pointers lead to.
type matches struct {
	values map[string][]byte
	bytes  int
	key    []byte
}

const maxMatchBytes, matchOverhead = 16 << 20, 64

func (m *matches) keyOf(slot byte, pointer []byte) []byte {
	m.key = append(append(m.key[:0], slot), pointer...)
	return m.key
}

func (m *matches) get(slot byte, pointer []byte) (value []byte, known bool) {
	value, known = m.values[string(m.keyOf(slot, pointer))]
	return value, known
}

func (m *matches) put(slot byte, pointer, value []byte) {
	if m.values == nil || m.bytes > maxMatchBytes {
		m.values, m.bytes = map[string][]byte{}, 0
	}
	m.values[string(m.keyOf(slot, pointer))] = value
	m.bytes += len(pointer) + len(value) + matchOverhead
}

func (m *matches) forget(slot byte, pointer []byte) { delete(m.values, string(m.keyOf(slot, pointer))) }
