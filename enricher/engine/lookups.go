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

// lookedUp is a row's part in the view's lookups.
type lookedUp struct {
	// pointers lists what the row points at, each after its length.
	pointers []byte
	// fields has one for each lookup, and texts the entries of those that are inexact.
	fields []byte
	texts  event.Inexact
}

// lookups gives rows the values that they point at. A row keeps them, and they are worked out only at a front or a cut, where
// the context is one that the source had. So a move, which runs while the context is half read, publishes none that never held.
type lookups struct {
	store   port.Store
	jobs    *jobQueue
	planner *planner

	cache lookupCache
	// These buffers are reused from row to row.
	pointer, fields []byte
	texts           event.Inexact
}

// appendPointer appends what a value points at: the first lookup that starts from the same column, and the value as text.
func (l *lookups) appendPointer(dst []byte, lookup int, ref view.Ref, fields []column.Field) []byte {
	return nodeID(dst, l.firstAlike(lookup), ref, fields)
}

// firstAlike lets the lookups that start from one column share an index.
func (l *lookups) firstAlike(lookup int) byte {
	all := l.planner.binding.Lookups
	return byte(slices.IndexFunc(all, func(other view.Lookup) bool { return other.From.ID == all[lookup].From.ID }))
}

func (l *lookups) appendPointers(dst []byte, fields []column.Field) []byte {
	for i, lookup := range l.planner.binding.Lookups {
		if l.firstAlike(i) == byte(i) && !fields[lookup.From.Index].IsNull() {
			l.pointer = l.appendPointer(l.pointer[:0], i, lookup.From, fields)
			dst = avro.AppendBytes(dst, l.pointer)
		}
	}
	return dst
}

// newLink returns the link that a row of a lookup's table makes. Its value is the field, and then its inexact entry, if it has one.
func (l *lookups) newLink(index int, from origin, ev *event.Event, d *decoder, fields []column.Field) link {
	b := l.planner.binding
	lookup := b.Lookups[index]
	if ev.Op == event.Delete || fields[lookup.To.Index].IsNull() {
		return link{}
	}
	value := event.Inexact(avro.AppendBytes(nil, []byte(fields[lookup.Value.Index])))
	for name, text := range ev.Inexact.All() {
		if i := d.Index(lookup.Value.ID); i >= 0 && d.Columns[i].Name == string(name) {
			value = value.Add(b.Columns[len(b.Columns)-len(b.Lookups)+index].Name, text)
		}
	}
	return link{from, l.appendPointer(nil, index, lookup.To, fields), value}
}

// invalidate follows a change of the link that a pointer leads to.
func (l *lookups) invalidate(slot byte, pointer []byte) {
	l.cache.forget(slot, pointer)
	if hasKeys(l.store, key(pointerSpace, pointer, nil)) { // A row that comes later looks the value up for itself.
		l.jobs.add(lookupJob, pointer)
	}
}

// fill gives a row the values that its pointers lead to now. They are valid until the next call.
func (l *lookups) fill(r *row) (changed bool) {
	fields, texts := l.fields[:0], l.texts[:0]
	for i := range l.planner.binding.Lookups {
		var match []byte
		for pointer := range eachPointer(r.pointers) {
			if pointer[0] == l.firstAlike(i) {
				match = l.match(l.planner.lookupSlot(i), pointer)
			}
		}
		if match == nil {
			fields = append(fields, avro.Null)
			continue
		}
		value := avro.NewReader(match)
		fields = append(fields, value.Bytes()...)
		texts = append(texts, value.Rest()...)
	}
	changed = !bytes.Equal(fields, r.fields) || !bytes.Equal(texts, r.texts)
	l.fields, l.texts = fields, texts
	r.fields, r.texts = fields, texts
	return changed
}

// match returns the value of the link that a pointer leads to, or nil.
func (l *lookups) match(slot byte, pointer []byte) []byte {
	value, known := l.cache.get(slot, pointer)
	if !known {
		prefix := members(slot, pointer)
		for _, v := range l.store.Scan(prefix, after(prefix)) {
			value = slices.Clone(v)
			break
		}
		l.cache.put(slot, pointer, value)
	}
	return value
}

func eachPointer(pointers []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		r := avro.NewReader(pointers)
		for len(r.Rest()) > 0 {
			if !yield(r.Bytes()) {
				return
			}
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

// A lookupCache holds the values that pointers lead to, and nil for those that lead to none. It starts anew when it is full.
type lookupCache struct {
	values map[string][]byte
	bytes  int
	key    []byte
}

const (
	lookupCacheBytes = 16 << 20
	cachedValueBytes = 64
)

func (c *lookupCache) keyOf(slot byte, pointer []byte) []byte {
	c.key = append(append(c.key[:0], slot), pointer...)
	return c.key
}

func (c *lookupCache) get(slot byte, pointer []byte) (value []byte, known bool) {
	value, known = c.values[string(c.keyOf(slot, pointer))]
	return value, known
}

func (c *lookupCache) put(slot byte, pointer, value []byte) {
	if c.values == nil || c.bytes > lookupCacheBytes {
		c.values, c.bytes = map[string][]byte{}, 0
	}
	c.values[string(c.keyOf(slot, pointer))] = value
	c.bytes += len(pointer) + len(value) + cachedValueBytes
}

func (c *lookupCache) forget(slot byte, pointer []byte) {
	delete(c.values, string(c.keyOf(slot, pointer)))
}
