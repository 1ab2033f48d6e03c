package engine

import (
	"iter"
	"maps"
	"slices"

	"treeline/pkg/event"
)

type memoryStore map[string]string

func (s memoryStore) Get(key []byte) []byte {
	if value, ok := s[string(key)]; ok {
		return []byte(value)
	}
	return nil
}

func (s memoryStore) Set(key, value []byte) {
	if len(value) == 0 {
		panic("the changelog would take an empty value for a tombstone")
	}
	s[string(key)] = string(value)
}

func (s memoryStore) Delete(key []byte) { delete(s, string(key)) }
func (s memoryStore) Clear()            { clear(s) }

// Scan wipes each entry after its turn, to expose a caller that keeps it.
func (s memoryStore) Scan(from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		entries := map[string]string{}
		for k, v := range s {
			if k >= string(from) && k < string(to) {
				entries[k] = v
			}
		}
		for _, k := range slices.Sorted(maps.Keys(entries)) {
			key, value := []byte(k), []byte(entries[k])
			more := yield(key, value)
			clear(key)
			if clear(value); !more {
				return
			}
		}
	}
}

// logQueue shows the records of a log from next up to those fetched.
type logQueue struct {
	log           *[]record
	next, fetched int
}

func (q *logQueue) Peek() (key, value []byte, ok bool) {
	for ; q.next < q.fetched; q.next++ {
		if r := (*q.log)[q.next]; r.key != nil {
			return r.key, r.value, r.value != nil // a row that is still to be read by key has none
		}
	}
	return nil, nil, false
}

func (q *logQueue) Folded() bool { return q.next > 0 && (*q.log)[q.next-1].key == nil }

func (q *logQueue) Take() { q.next++ }

// registry outlives crashes, as a real one does.
type registry struct{ schemas []*event.Schema }

func (r *registry) put(s *event.Schema) event.SchemaID {
	r.schemas = append(r.schemas, new(*s))
	return event.SchemaID(len(r.schemas))
}

func (r *registry) Register(s *event.Schema) (event.SchemaID, error) { return r.put(s), nil }

func (r *registry) Schema(id event.SchemaID) (*event.Schema, error) {
	if id < 1 || int(id) > len(r.schemas) {
		return nil, event.ErrUnknownSchema
	}
	return r.schemas[id-1], nil
}

// transaction holds the records that are not committed yet.
type transaction struct {
	*registry
	records    []record
	partitions []int32
}

func (t *transaction) Emit(partition int32, key, value []byte) {
	t.records, t.partitions = append(t.records, record{slices.Clone(key), slices.Clone(value)}), append(t.partitions, partition)
}
