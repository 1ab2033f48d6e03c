package follower

import (
	"bytes"
	"maps"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/shortcut"
)

// counter keeps a view's counts. It stores each row's share and each group's tally.
//
// It publishes a group's whole tally, never a difference, which a repeated batch or compaction would spoil.
// All groups go to one partition, so that both halves of a move reach one shard.
type counter struct {
	counts  *shortcut.Counts
	store   port.Store
	out     *writer
	reading *port.Reading

	// changes holds, by group, what the rows have changed since the last flush. bytes is its size.
	changes map[string]*shortcut.Tally
	bytes   int
	// again says that tallies go out even if they are the same. The API tells by their versions that rows have left a path and returned.
	again bool
	// cause and needs are the highest of those rows'.
	cause event.Version
	needs event.Sequence

	share shortcut.Share
	row   []byte
}

// maxChangeBytes bounds a flush, which the consumer has to hold at once.
var maxChangeBytes = 6 << 20

const groupOverhead = 100

func (c *counter) change(rowKey, _ []byte, row []column.Field, ev *event.Event) {
	old := c.store.Get(rowKey)
	if c.share = c.share[:0]; row != nil {
		c.share = c.counts.AppendShare(c.share, row, ev.Inexact)
	}
	mayHaveReturned := ev.IsMove() || ev.Op == event.Read || c.reading.MayHideChanges()
	if bytes.Equal(old, c.share) && !mayHaveReturned {
		return
	}
	c.again = c.again || mayHaveReturned
	if old != nil {
		c.add(old, -1)
	}
	if row == nil {
		c.store.Delete(rowKey)
	} else {
		c.add(c.share, 1)
		c.store.Set(rowKey, c.share)
	}
	c.cause, c.needs = max(c.cause, ev.Version), max(c.needs, ev.Needs)
	if c.bytes >= maxChangeBytes {
		c.flush()
	}
}

func (c *counter) add(share shortcut.Share, sign int64) {
	for group, summed := range c.counts.Groups(share) {
		change := c.changes[string(group)]
		if change == nil {
			change = c.counts.NewTally()
			c.changes[string(group)] = change
			c.bytes += len(group) + groupOverhead*(1+len(summed))
		}
		c.counts.Add(change, sign, summed)
	}
}

func (c *counter) flush() {
	maps.DeleteFunc(c.changes, func(_ string, change *shortcut.Tally) bool { return change.IsZero() && !c.again })
	groups := slices.Sorted(maps.Keys(c.changes))
	for _, group := range groups { // all reads first, since the store is fastest at reads in order with no write between
		c.changes[group].AddFields(c.store.Get(groupKey(group)))
	}
	for i, group := range groups {
		tally := c.changes[group]
		ev := event.Event{Op: event.Update, Version: c.cause, Needs: c.needs, Tied: i < len(groups)-1}
		if tally.Count == 0 {
			ev.Op = event.Delete
			c.store.Delete(groupKey(group))
		} else {
			c.store.Set(groupKey(group), tally.Append(c.row[:0]))
		}
		var keyLength int
		c.row, keyLength, ev.Inexact = c.counts.AppendRow(c.row[:0], shortcut.Group(group), tally)
		ev.Row = c.row
		c.out.write(0, c.row[:keyLength], ev)
	}
	clear(c.changes)
	c.bytes, c.again = 0, false
}

func groupKey(group string) []byte { return append([]byte{groupSpace}, group...) }
