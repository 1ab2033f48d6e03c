package consumer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/pkg/avro"
	"treeline/pkg/event"
	"treeline/pkg/warehouse"
)

// A batch ends at maxBatchBytes or maxBatchAge. It also ends when no record has come for idleAfter, unless
// it is past busyBytes and has no mark or move: that is a backlog, and larger parts spare ClickHouse merges. So is what the broker still holds.
const (
	maxBatchBytes = 32 << 20
	maxBatchAge   = time.Second
	busyBytes     = 4 << 20
	idleAfter     = 10 * time.Millisecond
	// spacing lies between a table's parts, unless a batch is full. The producer's commits mostly leave more.
	spacing = 150 * time.Millisecond
)

// backlogPause follows a small batch. A backlog that is spread over many tables would else become a flood of small inserts.
// Rows that are late anyway can wait a little longer for company.
func backlogPause(late time.Duration, tables int) time.Duration {
	return min(late/4, time.Duration(tables)*25*time.Millisecond) - spacing
}

// batch is a range of each of the sink's partitions. Its slices follow their order.
type batch struct {
	// repeat, if set, fixes the ranges.
	repeat *intent
	// entries is what the ledger will say once the batch is stored.
	entries []warehouse.Entry
	sweeps  []event.Version
	// ahead holds, for each partition that has stopped at a schema which the table does not have yet, that schema.
	ahead []*source

	// tied says, for each partition, that its last record needs the next one beside it.
	tied []bool

	block *block // nil until there is a row
	// room is what it may hold: its free part and its grants.
	bytes, room, grants int
	began               time.Time
	// moves says that it has rows of a move, whose rest the enricher holds back until these are taken.
	moves bool
	// held says that a partition has stopped at a row which waits for the tables of the view's rule.
	held bool
	// lastPartition and lastVersion identify the last row.
	lastPartition int32
	lastVersion   event.Version
}

// promise is what a mark says: the source time up to which all has been sent, and its place in the producer's order.
type promise struct {
	asOf   event.Time
	passed event.Sequence
}

// source is how to read the events of one schema.
type source struct {
	*event.Schema
	id      event.SchemaID
	toTable *event.Projection
}

func (s *sink) newBatch(repeat *intent) *batch {
	n := len(s.partitions)
	b := &batch{repeat: repeat, room: s.free, entries: slices.Clone(s.entries), sweeps: make([]event.Version, n), ahead: make([]*source, n), tied: make([]bool, n)}
	for p, q := range s.feed.Queues {
		if q.Lost {
			b.entries[p].Gap, q.Lost = event.Lost, false
		}
	}
	return b
}

func (b *batch) full() bool {
	return b.repeat == nil && (b.bytes > b.room || b.block != nil && b.block.widest > maxColumnBytes)
}

// nextSchema returns the schema to change to. A new epoch waits until every partition has delivered the old one's events.
func (b *batch) nextSchema(epoch event.Epoch) (next *source) {
	for _, s := range b.ahead {
		if s != nil && (next == nil || s.Revision < next.Revision) {
			next = s
		}
	}
	if next != nil && next.Epoch > epoch && slices.Contains(b.ahead, nil) {
		return nil
	}
	return next
}

// collect fills a batch, up to the given offsets if there are any. After a silence it leaves it empty.
func (s *sink) collect(ctx context.Context, b *batch, limits []int64) error {
	for idle := false; ; {
		done := b.repeat != nil || limits != nil
		b.held = false
		for i, q := range s.feed.Queues {
			below := int64(math.MaxInt64)
			if b.repeat != nil {
				below = b.repeat.ends[i]
			} else if limits != nil {
				below = limits[i]
			}
			if err := s.takeFrom(ctx, b, i, max(below, q.Next)); err != nil {
				return err
			}
			done = done && q.Next >= below
			entry := &b.entries[i]
			entry.Position = q.Next
			// A new table passes through the topic's history, and is not whole by the marks of long ago.
			if s.whole[i].asOf != 0 && (entry.Mark != 0 || q.Next >= q.End || limits != nil) {
				entry.Mark, entry.Passed = s.whole[i].asOf, s.whole[i].passed
			}
			if s.schema != nil && q.Partition >= s.schema.Partitions && entry.Mark == 0 {
				// An added partition has nothing for this table, which serves until the next is whole.
				entry.Mark, entry.Passed = b.entries[0].Mark, b.entries[0].Passed
			}
		}
		if b.began.IsZero() && !slices.Equal(b.entries, s.entries) {
			b.began = time.Now()
		}
		if b.repeat == nil {
			settled, limit := idle && (b.bytes < busyBytes || b.moves || b.entries[0].Mark != s.entries[0].Mark), maxBatchAge
			if s.feed.Behind() {
				settled, limit = false, 4*maxBatchAge
			}
			done = done || settled || b.full() || b.nextSchema(s.table.Epoch) != nil || !b.began.IsZero() && time.Since(b.began) > limit
		}
		// The rest of a tie is in the same transaction, so it is on its way. A repeat has its ends, and nobody reads a twin.
		midTie := b.repeat == nil && limits == nil && slices.Contains(b.tied, true)
		if done && !midTie {
			return nil
		}
		if b.held && !midTie {
			if advanced, err := s.awaitRule(ctx); err != nil || !advanced && b.repeat == nil {
				return err
			}
			continue
		}
		wait := time.Second
		if !b.began.IsZero() {
			wait = max(idleAfter, time.Until(s.lastInsert.Add(spacing)))
		} else if s.replay != nil {
			wait = spacing // the twin may be done
		}
		arrived, err := s.feed.Poll(ctx, wait)
		if err != nil {
			return err
		}
		idle = !arrived
	}
}

func (s *sink) takeFrom(ctx context.Context, b *batch, i int, below int64) error {
	q := s.feed.Queues[i]
	for r := q.Peek(below); r != nil && (!b.full() || b.tied[i]); r = q.Peek(below) {
		e, err := event.Decode(r.Value)
		var from *source
		if err == nil {
			from, err = s.source(ctx, e.Schema)
		}
		if err == nil && from.toTable == nil && from.Epoch >= s.table.Epoch {
			b.ahead[i], b.tied[i], b.repeat = from, false, nil // a batch that this table cannot take was never inserted
			return nil
		}
		traced := false
		if err == nil {
			switch {
			case s.target.Of != "" && q.Folded() && from.toTable != nil && s.serves(b, i):
				return errFolded
			case s.mustHold(&e) && !b.tied[i]:
				b.held = true
				return nil
			case e.IsMove() && q.Second() == nil:
				return nil // no batch may end between a move and its trace
			case e.IsMove():
				traced = isTraceOf(q.Second(), &e) && q.Second().Offset < below
			case e.IsTrace() && from.toTable != nil && s.serves(b, i):
				return errFolded
			}
			err = s.add(b, i, &e, from)
		}
		if errors.Is(err, avro.ErrCorrupt) || errors.Is(err, event.ErrUnknownSchema) {
			b.entries[i].Gap = event.Lost
		} else if err != nil {
			return err
		}
		q.Take()
		b.tied[i] = e.Tied
		if traced {
			q.Take()
		}
		if b.bytes > b.room && b.repeat == nil {
			s.makeRoom(ctx, b)
		}
	}
	return nil
}

// errFolded reports a trace without its move, or any record that is gone from a shortcut's topic.
// What is left would hide a row, or count it twice, until the records that replaced the others had arrived.
var errFolded = errors.New("compaction has removed part of a change that the table had yet to take; a new table is being filled from the topic")

func isTraceOf(r *kgo.Record, move *event.Event) bool {
	if r.Attrs.IsControl() {
		return false
	}
	e, err := event.Decode(r.Value)
	return err == nil && e.IsTrace() && e.Version == move.Version-1
}

// serves reports whether readers take the table for whole in one of the sink's partitions.
func (s *sink) serves(b *batch, i int) bool {
	return s.table.Name == s.target.Table && b.entries[i].Mark != 0 && b.entries[i].Gap == 0
}

func sum(sizes []int) (total int) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// source has no projection for a schema of another epoch, or for one newer than the table's.
func (s *sink) source(ctx context.Context, id event.SchemaID) (*source, error) {
	if known := s.sources[id]; known != nil {
		return known, nil
	}
	schema, err := s.Registry.Schema(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case schema.Topic != s.topic.Name, s.schema == nil && schema.Epoch == s.table.Epoch && schema.Revision < s.table.Revision:
		return nil, event.ErrUnknownSchema
	case schema.Partitions > s.topic.Partitions:
		return nil, fmt.Errorf("topic %s has been given more partitions", s.topic.Name)
	}
	from := &source{Schema: schema, id: id}
	if s.schema != nil && schema.Epoch == s.schema.Epoch && schema.Revision <= s.schema.Revision {
		from.toTable = event.Project(schema, s.schema)
	}
	s.sources[id] = from
	return from, nil
}

func (s *sink) add(b *batch, i int, e *event.Event, from *source) error {
	entry, partition := &b.entries[i], s.partitions[i]
	entry.Gap = entry.Gap.After(e, from.Epoch)
	switch {
	case from.toTable == nil: // its epoch is over
	case e.Op == event.Mark && e.AsOf == 0:
	case e.Op == event.Mark:
		s.seen[i] = e.AsOf
		// A table's mark has one of the producer's versions. A view's has its own, and names the one that it passes on.
		if entry.Gap == 0 && s.target.View {
			s.whole[i] = promise{e.AsOf, e.Passed}
		} else if entry.Gap == 0 {
			s.whole[i] = promise{e.AsOf, event.Sequence(e.Version)}
		}
	case e.Op == event.Sweep:
		b.sweeps[i] = max(b.sweeps[i], e.Version)
	default:
		if len(e.OldPath) > 0 && (!s.target.View || s.schema.Columns[0].Key == 0) {
			return avro.ErrCorrupt // only a table sorted by path has moves
		}
		fields, err := from.toTable.Row(e.Row)
		if err != nil {
			return err
		}
		if b.block == nil {
			if b.block = newBlock(s.schema); sum(s.lastSizes) <= s.free {
				b.block.expect(s.lastSizes)
			}
		}
		b.block.add(e, fields, from.toTable.Inexact(e.Inexact), partition)
		size := len(e.Row) + len(e.Inexact) + 8*len(fields) + 32 // Native pads what Avro packs
		b.bytes += size
		if e.IsMove() {
			b.bytes, b.moves = b.bytes+len(e.OldPath)+8*len(fields)+32, true
		}
		if s.target.View {
			entry.Needs = max(entry.Needs, e.Needs)
		}
		b.lastPartition, b.lastVersion = partition, e.Version
	}
	return nil
}
