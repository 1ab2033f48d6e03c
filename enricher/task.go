package enricher

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"treeline/enricher/engine"
	"treeline/enricher/port"
	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
)

// task keeps one view or shortcut. Its records, its changelog and its inputs' offsets commit in one Kafka transaction.
type task struct {
	Service
	target  config.Target
	subject control.Subject
	cache   *pebble.Cache
	// disk is set for each run.
	disk *disk
}

const (
	// A transaction commits when the inputs fall idle, or after maxCommit.
	maxCommit = 250 * time.Millisecond
	idleAfter = 5 * time.Millisecond
	// maxGathering takes the place of both while nobody waits.
	maxGathering = 3 * time.Second
	// checkEvery is how often a task looks for requests and changed topics, and reports.
	checkEvery = time.Second
)

// reportTimeout bounds the wait for Kafka when the disk reports.
const reportTimeout = 500 * time.Millisecond

func (t task) run(ctx context.Context) error {
	t.disk = &disk{dir: t.Config.StateDir, log: t.Log, report: func(r control.Report) {
		brief, cancel := context.WithTimeout(ctx, reportTimeout)
		defer cancel()
		_ = t.Board.Report(brief, t.subject, r) // The log has it either way.
	}}
	return t.disk.supervise(ctx, func() error { return t.restoreAndRun(ctx) })
}

func (t task) restoreAndRun(ctx context.Context) (err error) {
	name := t.Config.ChangelogTopic(t.target.Name)
	topics, err := t.Kafka.Ensure(ctx, kafka.Changelog, name)
	if err != nil {
		return err
	}
	if err := t.Kafka.AdmitLargeRows(ctx, name, t.target.Topic); err != nil {
		return err
	}
	state := &changelog{cluster: t.Kafka, topic: topics[name], flushed: time.Now()}
	// Fence first: the last owner could still commit after we had read its changelog.
	if state.writer, err = t.Kafka.NewWriter(ctx, t.Log, t.Config.ViewGroup(t.target.Name), name, t.target.Topic); err != nil {
		return err
	}
	defer state.writer.Close()
	if state.store, err = openStore(filepath.Join(t.Config.StateDir, t.Config.Name, t.target.Name), memTableBytes(t.target), t.cache, t.disk); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, state.close()) }()
	if err := state.restore(ctx); err != nil {
		return err
	}
	for err == nil {
		err = t.runLogic(ctx, state)
	}
	return err
}

// runLogic returns nil when the logic is to be opened again.
func (t task) runLogic(ctx context.Context, state *changelog) error {
	pace := new(pace)
	l, err := t.openLogic(ctx, state, output{ctx, t, t.target.Topic, state.writer, pace})
	if err != nil {
		return err
	}
	if !l.Rebuilt {
		err = t.feed(ctx, l, state, pace)
	}
	if errors.Is(err, kafka.ErrRewound) {
		t.Log.Warn("an input ends before what was read of it; rebuilding the view", "error", err)
		state.Clear()
		return state.commit(ctx)
	}
	if err != nil {
		return err
	}
	return save(ctx, l, state)
}

func save(ctx context.Context, l stepper, state *changelog) error {
	if err := l.Save(); err != nil {
		return err
	}
	return state.commit(ctx)
}

// openFeed starts reading the inputs where the logic stands.
func (t task) openFeed(ctx context.Context, l logic) (*kafka.Feed, []port.Queue, error) {
	opened := 0
	nextOffset := func(kafka.Topic, int32) int64 {
		opened++
		return l.reading.Offsets[opened-1]
	}
	feed, err := t.Kafka.OpenFeed(ctx, nextOffset, l.topics[:len(l.topics)-1]...)
	if err != nil {
		return nil, nil, err
	}
	var queues []port.Queue
	for i, q := range feed.Queues {
		if len(l.reading.History) == i {
			l.reading.History = append(l.reading.History, q.End)
		}
		queues = append(queues, queue{q})
		if q.Lost {
			l.reading.Gaps[i] = event.Lost
		}
	}
	return feed, queues, nil
}

// feed drives the logic until it has to be opened again.
func (t task) feed(ctx context.Context, l logic, state *changelog, pace *pace) error {
	feed, queues, err := t.openFeed(ctx, l)
	if err != nil {
		return err
	}
	defer feed.Close()
	schemas, err := t.Registry.Topics(ctx)
	if err != nil {
		return err
	}
	monitor := monitor{task: t, topics: slices.Concat(l.topics, schemas, []kafka.Topic{state.topic}), request: l.request, pace: pace}
	for checked := time.Now(); ; {
		l.Held = monitor.hold(ctx, l.Moving)
		more, err := l.Step(queues)
		if err != nil || l.Rebuilt {
			return err
		}
		wait := idleAfter
		switch {
		case more:
			wait = 0
		case state.writer.Age() == 0 && l.Held:
			wait = askEvery
		case state.writer.Age() == 0, l.Gathering:
			wait = checkEvery
		}
		arrived := false
		if !l.Sated { // or the queues would fill, and the feed would pause them
			if arrived, err = feed.Poll(ctx, wait); err != nil {
				return err
			}
		}
		for i, q := range feed.Queues {
			l.reading.Offsets[i] = q.Next
		}
		age := state.writer.Age()
		due := age > maxCommit || age > 0 && !more && !arrived
		if l.Gathering {
			due = age > maxGathering
		}
		if due || state.batch.Len() > maxBatch {
			if err := save(ctx, l, state); err != nil {
				return err
			}
			monitor.show(ctx, l.Status, feed)
			// No transaction is open here, so waiting holds up no reader.
			if err := t.disk.await(ctx); err != nil {
				return err
			}
		}
		if time.Since(checked) < checkEvery {
			continue
		}
		checked = time.Now()
		if changed, err := monitor.check(ctx, l.Trouble()); changed || err != nil {
			return err
		}
		if e, isView := l.stepper.(*engine.Engine); isView {
			if err := t.repair(ctx, e, state); err != nil {
				return err
			}
		}
	}
}

// repair carries out the view's repairs. It follows a check, which has read the board.
func (t task) repair(ctx context.Context, e *engine.Engine, state *changelog) error {
	repairs, err := t.Board.Repairs(t.target.Name)
	if err != nil || !e.Bound() {
		return err
	}
	for _, r := range repairs {
		for _, row := range r.Rows {
			e.Repair(row, event.Version(r.At))
		}
		if err := save(ctx, e, state); err != nil {
			return err
		}
		t.Log.Info("rows published again, as verify asked", "rows", len(r.Rows))
		if err := t.Board.WithdrawRepair(ctx, t.target.Name, r); err != nil {
			return err
		}
	}
	return nil
}
