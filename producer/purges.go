package producer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/tracking"
)

// purges removes the rows of partitions that were dropped, detached or truncated, which make no events.
//
// A keyScan finds the keys on the table's topic that such a partition may have held. Those that the table no longer has are
// deleted, as in a repair. So a key too many costs only time. Where keys could be missed, the table reloads.
type purges struct {
	config     *config.Config
	log        *slog.Logger
	kafka      *kafka.Cluster
	group      *errgroup.Group
	tables     []*table
	catalog    *catalog
	checkpoint *checkpoint
	barrier    *barrier
	reader     *reader
	publisher  *publisher

	running []*purgeRun
}

// maxPurgeRuns bounds the tables that are purged at once, each with a connection to PostgreSQL and one to Kafka.
const maxPurgeRuns = 4

// purgeRun carries out the first of a table's Purges.
type purgeRun struct {
	table  *table
	covers []tracking.Purge
	found  chan finding
	cancel context.CancelFunc
	// keys have come from found, and are still to be checked.
	keys    []rowKey
	deleted int
	// cause is what the last check has had to wait for, and failures counts the checks that failed for other reasons.
	cause    string
	failures int
	retry    backoff
}

// finding is some keys, or else the end of a scan with its error.
type finding struct {
	keys []rowKey
	err  error
}

// void reports whether a reload has taken the run's place.
func (r *purgeRun) void() bool {
	return len(r.table.Purges) == 0 || r.table.Purges[0] != r.covers[0]
}

func (r *purgeRun) due() bool {
	return r.void() || (len(r.keys) > 0 || len(r.found) > 0) && r.retry.over()
}

// learnConditions stores the conditions of the partitions that lack one. Those of a locked table wait for a later call.
func (p *purges) learnConditions(ctx context.Context) error {
	learned := map[*table]map[uint32]string{}
	for _, t := range p.tables {
		leaves := leavesWithoutCondition(t)
		if leaves == nil {
			continue
		}
		conditions, err := p.reader.readConditions(ctx, t, leaves)
		if err == nil {
			learned[t] = conditions
		} else if !p.reader.tableFault(err) {
			return fmt.Errorf("read the bounds of the partitions of table %s: %w", t.Name, err)
		}
	}
	if len(learned) == 0 {
		return nil
	}
	// The conditions are from the present catalog. They belong to the last reading only if nothing has changed since.
	before := p.catalog.watch.Fingerprint
	if err := p.catalog.refresh(ctx); err != nil || p.catalog.watch.Fingerprint != before {
		return err
	}
	for t, conditions := range learned {
		for i, leaf := range t.Leaves {
			if leaf.Condition == "" {
				t.Leaves[i].Condition = conditions[leaf.OID]
			}
		}
		p.checkpoint.touch(t)
	}
	return nil
}

func leavesWithoutCondition(t *table) (leaves []uint32) {
	if t.Problem != "" || !t.source.relation.Partitioned() {
		return nil
	}
	for _, leaf := range t.Leaves {
		if leaf.Condition == "" {
			leaves = append(leaves, leaf.OID)
		}
	}
	return leaves
}

// start begins the purges whose noticing the stream has passed. All events up to there must be committed.
func (p *purges) start(ctx context.Context, passed event.Sequence) {
	for _, t := range p.tables {
		ready := 0
		for ready < len(t.Purges) && t.Purges[ready].Noticed <= passed {
			ready++
		}
		if ready > 0 && !t.Stalled() && p.runOf(t) == nil && len(p.running) < maxPurgeRuns {
			p.startRun(ctx, t, slices.Clone(t.Purges[:ready]))
		}
	}
}

func (p *purges) startRun(ctx context.Context, t *table, covers []tracking.Purge) {
	if t.SetAside > 0 { // such rows are not on the topic
		p.catalog.reload(t, "a partition has lost its rows, and some of them may be among those set aside")
		return
	}
	var conditions []string
	for _, purge := range covers {
		conditions = append(conditions, purge.Condition)
	}
	ctx, cancel := context.WithCancel(ctx)
	run := &purgeRun{table: t, covers: covers, found: make(chan finding, 4), cancel: cancel}
	scan := &keyScan{
		kafka: p.kafka, reader: reader{config: p.config}, topic: t.topic.Topic, schema: t.Schema,
		key: t.keyColumns(), condition: anyOf(conditions), found: run.found,
	}
	p.running = append(p.running, run)
	p.log.Info("purge started", "table", t.Name, "partitions", len(covers))
	p.group.Go(func() error {
		scan.run(ctx)
		return nil
	})
}

func (p *purges) runOf(t *table) *purgeRun {
	for _, run := range p.running {
		if run.table == t {
			return run
		}
	}
	return nil
}

func (p *purges) active() bool { return len(p.running) > 0 }

func (p *purges) due() bool { return slices.ContainsFunc(p.running, (*purgeRun).due) }

// step checks one batch of keys for each run that has one. The stream must be between transactions, with no row waiting.
func (p *purges) step(ctx context.Context) error {
	for _, run := range slices.Clone(p.running) {
		if !run.due() {
			continue
		}
		if err := p.stepRun(ctx, run); err != nil {
			return err
		}
	}
	return nil
}

func (p *purges) stepRun(ctx context.Context, run *purgeRun) error {
	if run.void() {
		p.end(run)
		return nil
	}
	if len(run.keys) == 0 {
		found := <-run.found
		if found.keys == nil {
			return p.finish(run, found.err)
		}
		run.keys = found.keys
	}
	err := p.deleteAbsent(ctx, run)
	switch {
	case mustWait(err):
		run.cause = waitCause(err)
		run.retry.extend()
		return nil
	case p.reader.tableFault(err):
		run.failures++
		if run.failures == lookupTries {
			p.catalog.reload(run.table, "a partition has lost its rows, and their keys could not be checked: "+withoutValues(err).Error())
		}
		return p.catalog.refresh(ctx)
	}
	return err
}

func (p *purges) deleteAbsent(ctx context.Context, run *purgeRun) error {
	if err := p.barrier.passFor(ctx, run.table); err != nil {
		return err
	}
	exists, err := p.reader.exist(ctx, run.table, run.keys)
	if err != nil {
		return err
	}
	for n, key := range run.keys[:len(exists)] {
		if exists[n] {
			continue // a change or a load of its new partition brings its values
		}
		if err := p.publisher.republish(ctx, run.table, event.Delete, key, nil); err != nil {
			return err
		}
		run.deleted++
	}
	run.keys = run.keys[len(exists):]
	run.cause, run.failures, run.retry = "", 0, backoff{}
	return nil
}

// finish takes the outcome of a run's scan.
func (p *purges) finish(run *purgeRun, err error) error {
	t := run.table
	p.end(run)
	if hopeless, ok := errors.AsType[hopelessScan](err); ok {
		p.catalog.reload(t, "a partition has lost its rows, and "+string(hopeless))
		return nil
	}
	if err != nil {
		return fmt.Errorf("find the rows that table %s has lost with a partition: %w", t.Name, err)
	}
	t.Purges = t.Purges[len(run.covers):]
	p.checkpoint.touch(t)
	p.log.Info("purge finished", "table", t.Name, "rows", run.deleted)
	return nil
}

func (p *purges) end(run *purgeRun) {
	run.cancel()
	p.running = slices.DeleteFunc(p.running, func(other *purgeRun) bool { return other == run })
}

// trouble says what keeps a table's purge from going on, if anything does.
func (p *purges) trouble(t *table) control.Report {
	run := p.runOf(t)
	if run == nil || run.cause == "" {
		return control.Report{}
	}
	return control.Report{Text: fmt.Sprintf("the rows that table %s has lost with a partition wait to be removed, because %s", t.Name, run.cause)}
}
