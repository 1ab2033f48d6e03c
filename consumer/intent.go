package consumer

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"treeline/pkg/kafka"
)

// intent is a batch's range in each of the sink's partitions.
type intent struct{ starts, ends []int64 }

// claim is the group's committed offsets for a sink's partitions. They hold the intent of
// the table that serves: the offset is its start and the note its end. A twin's follows in the note.
type claim struct {
	member *kafka.Member
	mu     sync.Mutex
	// offsets has the serving table's, then the twin's.
	offsets [2][]kafka.Offset
}

// The two tables that a claim is for.
const serving, replaying = 0, 1

func readClaim(ctx context.Context, member *kafka.Member, topic kafka.Topic, partitions []int32) (*claim, error) {
	committed, err := member.Committed(ctx, topic)
	if err != nil {
		return nil, err
	}
	c := &claim{member: member}
	for _, p := range partitions {
		own, twin := committed[p], kafka.Offset{}
		own.Note, twin.Note, _ = strings.Cut(own.Note, ";")
		own.At = max(own.At, 0) // it is -1 before the first commit
		start, note, _ := strings.Cut(twin.Note, " ")
		twin.At, _ = strconv.ParseInt(start, 10, 64) // without a note it is not used
		twin.Note = note
		c.offsets[serving], c.offsets[replaying] = append(c.offsets[serving], own), append(c.offsets[replaying], twin)
	}
	return c, nil
}

// commit fails unless the sink still owns the topic.
func (s *sink) commit(ctx context.Context, offsets []kafka.Offset) error {
	c := s.claim
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offsets[s.role] = offsets
	return c.member.Commit(ctx, s.topic, c.both(s.partitions))
}

// confirm fails unless the sink still owns the topic. Unlike fence, it keeps the intent.
func (c *claim) confirm(ctx context.Context, topic kafka.Topic, partitions []int32) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.member.Commit(ctx, topic, c.both(partitions))
}

func (c *claim) both(partitions []int32) []kafka.Offset {
	both := slices.Clone(c.offsets[serving])
	for i, twin := range c.offsets[replaying] {
		if both[i].Partition = partitions[i]; twin.Note != "" {
			both[i].Note += ";" + strconv.FormatInt(twin.At, 10) + " " + twin.Note
		}
	}
	return both
}

// scope ties an intent to this very table and topic.
func (s *sink) scope() string { return s.table.UUID + " " + s.topic.ID + " " }

func (in *intent) offsets(scope string) []kafka.Offset {
	offsets := make([]kafka.Offset, len(in.starts))
	for i := range offsets {
		offsets[i] = kafka.Offset{At: in.starts[i], Note: scope + strconv.FormatInt(in.ends[i], 10)}
	}
	return offsets
}

// fence checks that the sink still owns the topic, and shows lag tools where the group stands.
// It replaces the intent, so it is for use between batches.
func (s *sink) fence(ctx context.Context) error {
	offsets := make([]kafka.Offset, len(s.entries))
	for i, e := range s.entries {
		offsets[i].At = e.Position
	}
	return s.commit(ctx, offsets)
}

// unfinished returns the committed intent if the ledger stands within it.
func (s *sink) unfinished() *intent {
	var in intent
	open := false
	for i, o := range s.claim.offsets[s.role] {
		note, ours := strings.CutPrefix(o.Note, s.scope())
		end, err := strconv.ParseInt(note, 10, 64)
		at := s.entries[i].Position
		if !ours || err != nil || at < o.At || at > end {
			return nil
		}
		in.starts, in.ends, open = append(in.starts, o.At), append(in.ends, end), open || at < end
	}
	if !open {
		return nil
	}
	return &in
}
