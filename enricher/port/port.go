// Package port is what the enricher's logic sees of the world, and what the task that drives it sees of the logic.
package port

import (
	"iter"
	"slices"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// Store is an ordered map. It must become durable together with the Output's records and the queues' offsets.
type Store interface {
	// Get returns nil for a key that is absent. The caller may keep the result.
	Get(key []byte) []byte
	Set(key, value []byte)
	Delete(key []byte)
	// Scan yields the entries in [from, to) as they were when it began. Each is valid until the next.
	Scan(from, to []byte) iter.Seq2[[]byte, []byte]
	Clear()
}

// Queue is one partition of an input.
type Queue interface {
	Peek() (key, value []byte, ok bool)
	// Folded reports whether compaction has removed records just before the one that Peek returned.
	Folded() bool
	Take()
}

// Output is the topic of a view or a shortcut, and the registry of schemas.
type Output interface {
	Emit(partition int32, key, value []byte)
	Schema(id event.SchemaID) (*event.Schema, error)
	Register(s *event.Schema) (event.SchemaID, error)
}

// Topic identifies a topic. If one of a task's topics changes, its state is rebuilt.
type Topic struct {
	ID         string `json:"ID"`
	Partitions int32  `json:"Partitions"`
}

// Reading is how far a task has read. Each slice has an entry for each queue. The task keeps it current, and the logic saves it.
type Reading struct {
	Offsets []int64 `json:"Offsets"`
	// Gaps is set by the task for records that it could not fetch, and by the logic for those that are damaged.
	Gaps []event.Gap `json:"Gaps"`
	// History is where each queue ended when the state began to be built. No mark is passed
	// on before those offsets, or a rebuilt table would take the old one's place with the rows of long ago.
	History []int64 `json:"History"`
	// Began is the last erasure before the state began to be built.
	Began control.ErasureNumber `json:"Began,omitempty"`
	// Folded counts down the marks until the reader is past what compaction has thinned out.
	Folded int `json:"Folded,omitempty"`
}

// Peeked notes whether records are missing before a queue's next one. What replaced
// them may come after the one mark that compaction has left, but not after the next.
func (r *Reading) Peeked(q Queue) {
	if q.Folded() {
		r.Folded = 2
	}
}

// PassedMark is for when all queues have come to a mark.
func (r *Reading) PassedMark() { r.Folded = max(r.Folded-1, 0) }

// MayHideChanges reports whether a record that seems to change nothing may stand for a change and its undoing.
func (r *Reading) MayHideChanges() bool { return r.Folded > 0 }

// NewReading stands at the start of so many queues.
func NewReading(queues int) Reading {
	return Reading{Offsets: make([]int64, queues), Gaps: make([]event.Gap, queues)}
}

// InHistory reports whether a queue has yet to come to where it ended at first.
func (r *Reading) InHistory() bool {
	for i, end := range r.History {
		if r.Offsets[i] < end {
			return true
		}
	}
	return false
}

// FirstGap returns the first queue that has one, or -1.
func (r *Reading) FirstGap() int {
	return slices.IndexFunc(r.Gaps, func(g event.Gap) bool { return g != 0 })
}

// Status is what the logic and its task tell each other between steps.
type Status struct {
	// Rebuilt says that the state was dropped. The task commits, and opens the logic again.
	Rebuilt bool
	// Waiting says that a part cannot go on before the view's first part has given a new lead. The task commits, waits, and opens it again.
	Waiting bool
	// Sated says that the last step left work that needs no further records.
	Sated bool
	// Moving says that rows are on their way to new paths. The task sets Held to have a step leave those for later.
	Moving, Held bool
	// Gathering says that a later commit would have less to write, and that nobody waits for this one.
	Gathering bool
	// AsOf is the last source time that was passed on.
	AsOf event.Time
	// SetAside counts the rows that are too large to publish.
	SetAside int64
}

// AppendOrdered appends a record's key as a store has it: its partition, its length, then its bytes reversed.
// Avro writes an integer's low bits first. This way a partition's rising ids come last, and the store only appends.
func AppendOrdered(dst, recordKey []byte, partitions int32) []byte {
	dst = append(append(dst, byte(event.Partition(recordKey, partitions)), byte(len(recordKey))), recordKey...)
	slices.Reverse(dst[len(dst)-len(recordKey):])
	return dst
}
