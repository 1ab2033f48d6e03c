package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"treeline/consumer/layout"
	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/forget"
	"treeline/pkg/warehouse"
)

// cleaner keeps forget_after in one shard's serving table. It runs beside the sink, and changes no row that FINAL shows.
//
// ClickHouse merges when it sees fit, so a replaced row could stay for good, and it never removes a tombstone.
// The cleaner merges each partition that has such rows into one part, and then deletes that part's old tombstones.
type cleaner struct{ *assignment }

const (
	// A partition is cleaned when it has had something to remove for overdueRounds. Tombstones that are younger than
	// tombstoneRounds then stay, for the sake of a former owner's late insert. So it is cleaned at most every third round.
	overdueRounds, tombstoneRounds = 5, 2
)

func (c cleaner) run(ctx context.Context) {
	what := "table " + c.target.Table
	if place := c.db.Place(); place != "" {
		what += " on shard " + place
	}
	forget.Rounds(ctx, c.Config.Forgetting(), func() {
		if !c.untidy.Swap(false) || c.cleaning.Acquire(ctx, 1) != nil {
			return
		}
		hadWaste, err := c.clean(ctx)
		c.cleaning.Release(1)
		if hadWaste || err != nil {
			c.untidy.Store(true)
		}
		switch {
		case warehouse.IsMissing(err):
			err = nil
		case warehouse.Code(err) == proto.ErrAccessDenied:
			err = fmt.Errorf("the consumer's user may not merge it; run GRANT %s ON %s.* TO that user", warehouse.ForgetPrivilege, c.db.Database)
		}
		forget.Report(ctx, c.log, c.Board, what, withoutValues(err))
	})
}

func (c cleaner) roundsAgo(rounds time.Duration) event.Version {
	return event.Version(event.At(time.Now().Add(-rounds * c.Config.Forgetting().Round)))
}

// clean reports whether the table had anything to remove, however new.
func (c cleaner) clean(ctx context.Context) (hadWaste bool, err error) {
	waste := layout.WasteOf(c.db.Name(c.target.Table), c.target)
	partitions, err := c.findWaste(ctx, waste, endOfTime)
	if partitions == nil {
		return false, err
	}
	partitions, err = c.findWaste(ctx, waste, c.roundsAgo(overdueRounds))
	for _, partition := range partitions {
		err = errors.Join(err, c.cleanPartition(ctx, waste, partition))
	}
	return true, err
}

// endOfTime is above every version.
var endOfTime = event.Version(event.At(time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)))

// findWaste returns the partitions in which a row was replaced or deleted before a version.
func (c cleaner) findWaste(ctx context.Context, waste layout.Waste, before event.Version) (partitions []string, err error) {
	var stored, live []struct {
		Partition string `ch:"partition"`
		Rows      uint64 `ch:"rows"`
	}
	if err := c.db.Select(ctx, &stored, waste.CountSQL(before, false)); err != nil || len(stored) == 0 {
		return nil, err
	}
	if err := c.db.Select(ctx, &live, waste.CountSQL(before, true)); err != nil {
		return nil, err
	}
	liveRows := map[string]uint64{}
	for _, p := range live {
		liveRows[p.Partition] = p.Rows
	}
	for _, p := range stored {
		if p.Rows > liveRows[p.Partition] {
			partitions = append(partitions, p.Partition)
		}
	}
	return partitions, nil
}

func (c cleaner) cleanPartition(ctx context.Context, waste layout.Waste, partition string) error {
	// Past the table's own mark, a batch or a backfill may yet be repeated. Past that of the paths, the API tells a move by its tombstones.
	tables := []string{c.target.Table}
	if c.target.View {
		tables = append(tables, config.PathsView)
	}
	// Read before the merge: a backfill that ended during it would pass for merged, and lose the tombstones that hide its rows.
	passed, err := readLeast(ctx, c.ledgers, tables, func(p warehouse.Progress, _ string) event.Sequence { return p.Passed })
	if err != nil {
		return err
	}
	if err := c.db.Exec(ctx, waste.MergeSQL(partition)); err != nil {
		return err
	}
	var block uint64
	if err := c.db.QueryRow(ctx, waste.FirstBlockSQL(partition)).Scan(&block); err != nil {
		return err
	}
	return c.db.Exec(ctx, waste.DeleteSQL(partition, block, min(c.roundsAgo(tombstoneRounds), event.Version(passed))))
}
