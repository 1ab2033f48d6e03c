package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/consumer/layout"
	"treeline/consumer/life"
	"treeline/pkg/avro"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/forget"
	"treeline/pkg/kafka"
	"treeline/pkg/warehouse"
)

// purpose is what a table is being filled for.
type purpose int

const (
	// forLeading is for the table that takes the topic's new events: the serving one, or its successor.
	forLeading purpose = iota
	// forTwin and forBackfill never read past that table. A backfill takes again the changes that users' materialized views have missed.
	forTwin
	forBackfill
)

// collector turns a feed's records into batches for one table.
type collector struct {
	*assignment
	table     life.Table
	layout    layout.Layout
	purpose   purpose
	feed      *kafka.Feed // nil while it is closed
	decoders  decoders
	allowance allowance
	gate      ruleGate
	// guard is nil for a table that takes no rows yet, and for a backfill, which has only those that the table has had.
	guard *forget.Guard

	// lazy says that no view waits for a mark which repeats the last one's time. Such marks are not stored before lazyUntil.
	lazy      bool
	lazyUntil time.Time
	// seen is the last source time that each partition has promised, and whole the last promise that came with no gap before it.
	seen  []event.Time
	whole []promise
	// lastSizes describes the last block, if the next is likely to be like it.
	lastSizes []int
	// spotBytes is the room that a batch leaves for the spots which each event will find.
	spotBytes int
}

// promise is what a mark says: the source time up to which all has been sent, and its place in the producer's order.
type promise struct {
	asOf   event.Time
	passed event.Sequence
	// follows is for a table of another source than the tree's. See warehouse.Entry.
	follows event.Sequence
}

func newCollector(a *assignment, t life.Table, why purpose) *collector {
	c := &collector{
		assignment: a, table: t, purpose: why, allowance: allowance{memory: a.memory},
		decoders: decoders{registry: a.Registry, topic: a.topic, table: t, known: map[event.SchemaID]*decoder{}},
		seen:     make([]event.Time, len(a.partitions)), whole: make([]promise, len(a.partitions)),
	}
	if t.Schema != nil && why != forBackfill {
		c.guard = &forget.Guard{Config: a.Config, Board: a.Board, Topics: []kafka.Topic{a.topic}, Began: control.ErasureNumber(t.Began)}
	}
	if why == forLeading {
		c.gate = ruleGate{tables: a.target.RuleTables, config: a.Config, ledgers: a.ledgers, advanced: a.advanced}
		c.lazy = !a.target.View && !a.target.MayRest && !a.isRuleTable()
	}
	return c
}

// open starts reading at the given offsets, unless the feed is open.
func (c *collector) open(ctx context.Context, from []int64) (err error) {
	if c.feed != nil {
		return nil
	}
	c.feed, err = c.Kafka.OpenEvents(ctx, func(_ kafka.Topic, p int32) int64 {
		if i := slices.Index(c.partitions, p); i >= 0 {
			return from[i]
		}
		return kafka.Skip
	}, c.topic)
	if errors.Is(err, kafka.ErrRewound) {
		return fmt.Errorf("gap: %w. To recover, delete the topic and run `treeline snapshot %s`", err, c.target.Name)
	}
	return err
}

// succeed takes over the feed of another table's collector, if that stands at the given offsets. Otherwise it closes it.
func (c *collector) succeed(old *collector, at []int64) {
	if old.feed != nil && slices.EqualFunc(old.feed.Queues, at, func(q *kafka.Queue, offset int64) bool { return q.Next == offset }) {
		c.feed, old.feed = old.feed, nil
	}
	old.close()
}

func (c *collector) close() {
	if c.feed != nil {
		c.feed.Close()
	}
	c.feed, c.lastSizes = nil, nil
}

// rewind forgets a batch that is not going to be stored.
func (c *collector) rewind() {
	c.close()
	clear(c.whole)
}

// collect fills a batch, up to the given offsets if there are any, and not before notBefore unless it is full. After a silence it leaves it empty.
func (c *collector) collect(ctx context.Context, b *batch, limits []int64, notBefore time.Time, silence time.Duration) error {
	for i, q := range c.feed.Queues {
		if q.Lost {
			b.entries[i].Gap, q.Lost = event.Lost, false
		}
	}
	for idle := false; ; {
		if c.guard != nil {
			if err := c.guard.Check(ctx, c.feed); err != nil {
				return err
			}
		}
		done, err := c.takeQueued(ctx, b, limits)
		if err != nil {
			return err
		}
		if b.began.IsZero() && c.matters(b) {
			b.began = time.Now()
		}
		if b.repeat == nil {
			done = done || b.isRipe(time.Now(), idle, c.feed.Behind()) || b.met(c.table.Epoch) != nil
		}
		// The rest of a tie is in the same transaction, so it is on its way. A repeat has its ends, and nobody reads a twin.
		midTie := b.repeat == nil && limits == nil && slices.Contains(b.tied, true)
		if done && !midTie {
			return nil
		}
		if b.held && !midTie {
			if advanced, err := c.gate.await(ctx); err != nil || !advanced && b.repeat == nil {
				return err
			}
			continue
		}
		wait := silence
		if !b.began.IsZero() {
			wait = max(idleAfter, time.Until(notBefore))
		}
		arrived, err := c.feed.Poll(ctx, wait)
		if err != nil {
			return err
		}
		idle = !arrived
	}
}

// matters reports whether the batch is worth storing. If it is not, the next one covers its ranges.
func (c *collector) matters(b *batch) bool {
	canWait := c.lazy && time.Now().Before(c.lazyUntil) && b.onlyRepeatsMarks()
	return !b.isEmpty() && !canWait
}

// takeQueued reports whether the batch has fixed ends, and has reached them.
func (c *collector) takeQueued(ctx context.Context, b *batch, limits []int64) (atEnds bool, err error) {
	atEnds, b.held = b.repeat != nil || limits != nil, false
	for i, q := range c.feed.Queues {
		below := int64(math.MaxInt64)
		if b.repeat != nil {
			below = b.repeat.Ends[i]
		} else if limits != nil {
			below = limits[i]
		}
		if err := c.takeFrom(ctx, b, i, max(below, q.Next)); err != nil {
			return false, err
		}
		atEnds = atEnds && q.Next >= below
		entry := &b.entries[i]
		entry.Position = q.Next
		// A new table passes through the topic's history, and is not whole by the marks of long ago.
		if c.whole[i].asOf != 0 && (entry.Mark != 0 || q.Next >= q.End || limits != nil) {
			entry.Mark, entry.Passed, entry.Needs = c.whole[i].asOf, c.whole[i].passed, cmp.Or(c.whole[i].follows, entry.Needs)
		}
		if c.table.Schema != nil && q.Partition >= c.table.Schema.Partitions && entry.Mark == 0 {
			// An added partition has nothing for this table, which serves until the next is whole.
			entry.Mark, entry.Passed = b.entries[0].Mark, b.entries[0].Passed
			if !c.target.View {
				entry.Needs = b.entries[0].Needs
			}
		}
	}
	return atEnds, nil
}

func (c *collector) takeFrom(ctx context.Context, b *batch, i int, below int64) error {
	q := c.feed.Queues[i]
	for r := q.Peek(below); r != nil && (!b.full || b.tied[i]); r = q.Peek(below) {
		e, err := event.Decode(r.Value)
		var from *decoder
		if err == nil {
			from, err = c.decoders.find(ctx, e.Schema)
		}
		if err == nil && from.toTable == nil && from.Epoch >= c.table.Epoch {
			b.ahead[i], b.tied[i], b.repeat = from, false, nil // a batch that this table cannot take was never inserted
			return nil
		}
		if c.target.View && q.Folded() {
			q.Extend() // A new table that began to serve behind compaction would have to be filled again.
		}
		traced := false
		if err == nil {
			switch {
			case c.target.View && q.Folded() && from.toTable != nil && c.serves(b.entries[i]):
				return errFolded
			case c.gate.holds(&e) && !b.tied[i]:
				b.held = true
				return nil
			case e.IsMove() && q.Second() == nil:
				return nil // no batch may end between a move and its trace
			case e.IsMove():
				traced = isTraceOf(q.Second(), &e) && q.Second().Offset < below
			}
			err = c.add(b, i, &e, from)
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
		if b.bytes > c.allowance.bytes() {
			c.makeRoom(ctx, b)
		}
		if b.moves && b.bytes > maxMoveBytes && b.repeat == nil && c.purpose == forLeading {
			b.full = true
		}
	}
	return nil
}

func (c *collector) makeRoom(ctx context.Context, b *batch) {
	if first := c.allowance.grow(ctx, b.bytes); first {
		b.began = time.Now()
		b.block.Expect(c.lastSizes)
	}
	b.full = b.bytes > c.allowance.bytes() && b.repeat == nil // a repeat queues like any batch, but has to reach its ends
}

// errFolded reports that a record is gone from the topic of a view or a shortcut. It may have been a row's tombstone at its last place.
// What is left would hide a row, or count it twice, until the records that replaced the others had arrived.
var errFolded = errors.New("compaction has removed part of a change that the table had yet to take")

func isTraceOf(r *kgo.Record, move *event.Event) bool {
	if r.Attrs.IsControl() {
		return false
	}
	e, err := event.Decode(r.Value)
	return err == nil && e.IsTrace() && e.Version == move.Version-1
}

// serves reports whether readers take the table for whole in the partition that has this entry.
func (c *collector) serves(e warehouse.Entry) bool {
	return c.purpose == forLeading && c.table.Name == c.target.Table && e.Mark != 0 && e.Gap == 0
}

func (c *collector) add(b *batch, i int, e *event.Event, from *decoder) error {
	entry := &b.entries[i]
	entry.Gap = entry.Gap.After(e, from.Epoch)
	switch {
	case from.toTable == nil: // its epoch is over
	case c.purpose == forBackfill && !c.isChange(e):
	case e.Op == event.Mark && e.AsOf == 0:
	case e.Op == event.Mark:
		c.seen[i] = e.AsOf
		// A table's mark has one of the producer's versions. A view's has its own, and names the one that it passes on.
		if entry.Gap == 0 && c.target.View {
			c.whole[i] = promise{asOf: e.AsOf, passed: e.Passed}
		} else if entry.Gap == 0 {
			c.whole[i] = promise{e.AsOf, event.Sequence(e.Version), e.Follows(c.Config.TreeSource())}
		}
	case e.Op == event.Sweep:
		b.sweeps[i] = max(b.sweeps[i], e.Version)
	default:
		return c.addRow(b, i, e, from)
	}
	return nil
}

// isChange reports whether an event stands for a change in the source, and not for a row that was read or published again.
func (c *collector) isChange(e *event.Event) bool {
	return e.HasRow() && e.Op != event.Read && (!c.target.View || e.LSN != 0)
}

func (c *collector) addRow(b *batch, i int, e *event.Event, from *decoder) error {
	if len(e.OldPath) > 0 && (!c.target.View || c.table.Schema.Columns[0].Key == 0) {
		return avro.ErrCorrupt // only a table sorted by path has moves
	}
	fields, err := from.toTable.Row(e.Row)
	if err != nil {
		return err
	}
	if b.block == nil {
		b.block, b.oldest = layout.NewBlock(c.table.Schema), e.Version
		b.spots = c.layout.NewSpots(b.block)
		if sum(c.lastSizes) <= c.allowance.free {
			b.block.Expect(c.lastSizes)
		}
	}
	b.lastPartition, b.lastVersion, b.oldest = c.partitions[i], e.Version, min(b.oldest, e.Version)
	if inexact := from.toTable.Inexact(e.Inexact); b.spots != nil {
		b.bytes += b.spots.Add(e, fields, inexact, b.lastPartition, event.At(time.Now())) + c.spotBytes
	} else {
		b.block.Add(e, fields, inexact, b.lastPartition)
	}
	padding := 8*len(fields) + 32 // Native pads what Avro packs
	b.bytes += len(e.Row) + len(e.Inexact) + padding
	if e.IsMove() {
		b.bytes, b.moves = b.bytes+len(e.OldPath)+padding, true
	}
	if c.target.View {
		b.entries[i].Needs = max(b.entries[i].Needs, e.Needs)
	}
	return nil
}

func sum(sizes []int) (total int) {
	for _, size := range sizes {
		total += size
	}
	return total
}
