package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/service"
	"treeline/pkg/warehouse"
)

// Replay has the consumer rebuild the named tables and views, with their shortcuts, from their topics, and returns when the new tables serve.
func (a Admin) Replay(ctx context.Context, names []string) error {
	targets, err := a.Find(names)
	if err != nil {
		return err
	}
	return a.ReplayTargets(ctx, a.WithShortcuts(targets))
}

// ReplayTargets is Replay for just these.
func (a Admin) ReplayTargets(ctx context.Context, targets []config.Target) error {
	db, err := warehouse.Open(a.Config)
	if err != nil {
		return err
	}
	defer db.Close()
	tables, err := db.ReadProgress(ctx)
	if err != nil {
		return err
	}
	if err := a.sameTopics(ctx, targets, tables); err != nil {
		return err
	}
	requests, _, err := a.Board.Read(ctx)
	if err != nil {
		return err
	}

	progress := mpb.NewWithContext(ctx, mpb.WithOutput(a.Out), mpb.WithWidth(40))
	var pending []*replay
	for _, t := range targets {
		name := control.ReplayOf(t.Name)
		r := &replay{Target: t, at: max(requests[name].At, tables[t.Table].Replay).Next(event.At(time.Now())), bar: progress.AddBar(0, mpb.BarRemoveOnComplete(),
			mpb.PrependDecorators(decor.Name(t.Name, decor.WCSyncSpaceR)), mpb.AppendDecorators(decor.Percentage()))}
		if pending = append(pending, r); err == nil {
			err = a.Board.Ask(ctx, name, control.Request{At: r.at})
		}
	}
	if err == nil {
		err = a.followReplays(ctx, db, slices.Clone(pending))
	}
	progress.Shutdown()
	for _, r := range pending {
		if r.done {
			_, _ = fmt.Fprintf(a.Out, "%s: replayed %d offsets of topic %s\n", r.Name, r.total, r.Topic)
		}
		err = errors.Join(err, r.refusal)
	}
	return err
}

// replay is one request, and what has become of it.
type replay struct {
	config.Target
	at  event.RequestID
	bar *mpb.Bar

	read, total int64
	done        bool
	refusal     error
}

// followReplays returns when each has ended, or when none has got anywhere for a while.
func (a Admin) followReplays(ctx context.Context, db *warehouse.DB, pending []*replay) error {
	var trouble error
	for moved := time.Now(); len(pending) > 0; {
		if err := service.Sleep(ctx, 2*pollEvery); err != nil {
			return errors.New("interrupted; the consumer carries on with the replay")
		}
		if waited := time.Since(moved); waited > servicePatience && (trouble != nil || waited > sweepPatience || !a.consumerRuns(ctx)) {
			return errors.Join(errors.New("the replay makes no progress; the request stands, and `treeline status` shows what holds the consumer up"), trouble)
		}
		tables, readErr := db.ReadProgress(ctx)
		_, reports, err := a.Board.Read(ctx)
		if trouble = errors.Join(readErr, err); service.IsFatal(trouble) {
			return trouble
		} else if trouble != nil {
			continue
		}
		for _, r := range pending {
			// Marks move the offsets even of a table that is held up. Then only gaining on them counts.
			read, left := r.read, r.total-r.read
			r.update(tables, reports)
			fault := a.firstFault(r.Target, reports)
			if trouble = errors.Join(trouble, fault); r.read != read && (fault == nil || r.total-r.read < left-markSlack) {
				moved = time.Now()
			}
		}
		pending = slices.DeleteFunc(pending, func(r *replay) bool { return r.done || r.refusal != nil })
	}
	return nil
}

// sweepPatience is for a consumer that is at work without a fault. A large sweep moves no offset.
const sweepPatience = 30 * time.Minute

func (a Admin) consumerRuns(ctx context.Context) bool {
	groups, err := a.Kafka.Admin.DescribeGroups(ctx, a.Config.ConsumerGroup())
	return err == nil && len(groups[a.Config.ConsumerGroup()].Members) > 0
}

// sameTopics refuses a table that was filled from an earlier topic of the same name.
func (a Admin) sameTopics(ctx context.Context, targets []config.Target, tables map[string]warehouse.Progress) error {
	for _, t := range targets {
		topics, err := a.Kafka.Describe(ctx, t.Topic)
		if err != nil {
			return err
		}
		if live := tables[t.Table]; live.Mark != 0 && live.Entries[topics[t.Topic].ID][0].Mark == 0 {
			return control.GapReport("topic "+t.Topic+" was deleted with its history, so it cannot be replayed; the table stays as it is", t.Name, 0)
		}
	}
	return nil
}

// markSlack is more offsets than a few marks take.
const markSlack = 2000

func (a Admin) firstFault(t config.Target, reports map[control.Subject]control.Report) error {
	for _, about := range subjects(t) {
		if r, reported := reports[about]; reported {
			return r
		}
	}
	return nil
}

func (r *replay) update(tables map[string]warehouse.Progress, reports map[control.Subject]control.Report) {
	live := tables[r.Table]
	r.total = offsets(live)
	if r.read = offsets(tables[warehouse.TwinName(r.Table)]); live.Replay >= r.at {
		r.read = r.total // a table that was missing fills itself
	}
	r.bar.SetTotal(r.total+1, false)
	r.bar.SetCurrent(r.read)

	fault := reports[control.Subject{Stage: control.Consumer, Target: r.Name}]
	switch refusal := reports[control.Subject{Stage: control.Replay, Target: r.Name}]; {
	case live.Replay >= r.at && live.Mark != 0:
		r.done = true
		r.bar.SetTotal(-1, true)
	case event.RequestID(refusal.AsOf) >= r.at:
		r.refusal = refusal
	case fault.Gap && live.Mark == 0:
		r.refusal = fault
	}
}

func offsets(p warehouse.Progress) (sum int64) {
	for _, entries := range p.Entries {
		for _, e := range entries {
			sum += e.Position
		}
	}
	return sum
}
