package producer

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/tracking"
)

const (
	markInterval = time.Second
	// maxProbes bounds the probes that are on their way through a backlog.
	maxProbes = 64
)

// marks is the state of the probes that go through the WAL and come back as marks.
type marks struct {
	probes   []probe
	returned *probe // in the transaction that is being decoded
	// passed is the version up to which the stream has caught up with all readings of rows.
	passed event.Sequence
	// lastMark is when tables were last marked. No interim mark comes before nextInterim.
	nextTick, lastMark, nextInterim time.Time
}

// probe is a message through the WAL. When it comes back, the stream has passed all that was read before it was sent.
type probe struct {
	message string
	// passed is the last version given by then.
	passed event.Sequence
	// asOf and tables are from the reading of the catalog that it follows. A witness has none.
	asOf   event.Time
	tables []probedTable
}

type probedTable struct {
	membership string
	floor      tracking.Floor
}

// tick looks for changes that make no event, and sends a probe.
func (p *producer) tick(ctx context.Context) error {
	err := p.Kafka.Unchanged(ctx, p.topics...)
	if err != nil {
		return err
	}
	for _, t := range p.tables {
		if t.writers, err = p.invisible(ctx, t.writers); err != nil {
			return err
		}
	}
	if p.unseen, err = p.invisible(ctx, p.unseen); err != nil {
		return err
	}
	if err := p.refresh(ctx); err != nil {
		return err
	}
	p.nextTick = time.Now().Add(markInterval)
	if len(p.probes) == maxProbes {
		return nil
	}
	pr := probe{message: rand.Text(), passed: event.Sequence(p.position.Version), asOf: p.catalog.Now}
	for _, t := range p.tables {
		pr.tables, t.resting = append(pr.tables, probedTable{t.Membership, t.NextFloor()}), true
		t.Load.NotBefore = min(t.Load.NotBefore, pr.asOf) // the source's clock may have gone back
	}
	p.probes = append(p.probes, pr)
	return p.emit(ctx, pr.message)
}

func (p *producer) emit(ctx context.Context, message string) error {
	if _, err := p.conn.Exec(ctx, "SELECT pg_logical_emit_message(true, $1::text, $2::text)", p.Config.Name, message); err != nil {
		return fmt.Errorf("send a mark through the WAL: %w", err)
	}
	return nil
}

// receive takes a message from the WAL. Only this run's oldest probe counts, since probes commit in order.
func (p *producer) receive(prefix, content []byte) {
	if string(prefix) != p.Config.Name {
		return
	}
	p.meetWitness(string(content))
	if len(p.probes) > 0 && string(content) == p.probes[0].message {
		p.returned, p.probes = new(p.probes[0]), slices.Delete(p.probes, 0, 1)
	}
}

// pass acts on a probe that has come back.
func (p *producer) pass(ctx context.Context, pr *probe) error {
	p.checkWitness()
	for _, t := range p.tables {
		t.unmarked = t.unmarked || t.lastRead > p.passed // a view's rows wait to hear of it
		if t.Ahead != 0 && t.Ahead <= pr.passed {
			t.Ahead, t.touched = 0, true
		}
	}
	p.passed = pr.passed
	if pr.tables == nil {
		return nil
	}
	return p.passReading(ctx, pr)
}

// passReading starts the loads that were waiting for a reading of the catalog, and marks every partition.
func (p *producer) passReading(ctx context.Context, pr *probe) error {
	// Requests are taken up only here, where the stream is known to work. At a gap they must still stand.
	requests, _, err := p.Board.Glance(ctx)
	if err != nil {
		return err
	}
	if err := p.completeAll(ctx); err != nil {
		return err
	}
	version := p.next(p.position.CommitTime)
	// Loads wake together. If they took turns, no mark would ever find all of a view's tables whole.
	ahead := slices.ContainsFunc(p.tables, func(t *table) bool { return t.Ahead != 0 && t.Load.Since != 0 })
	for i, t := range p.tables {
		t.touched, t.resting = true, t.resting && ahead
		if was := pr.tables[i]; was.membership != "" && was.membership == t.Membership {
			t.Floor, t.places = was.floor, nil
		}
		if request := requests[t.Name]; request.At > t.Request {
			p.Log.Info("snapshot requested", "table", t.Name)
			optional := t.Complete() && t.SetAside == 0
			t.Reload(max(t.Load.NotBefore, pr.asOf))
			t.Request, t.Load.Rate, t.Load.Optional, t.TopicLost = request.At, request.Rate, optional, false
		}
		if t.Load.Wanted && t.Load.Since == 0 && t.Load.NotBefore <= pr.asOf && !t.Stalled() {
			p.beginLoad(t, version)
		}
	}
	p.position.AsOf = pr.asOf
	p.mark(version, p.tables)
	if err := p.commit(ctx); err != nil {
		return err
	}
	if err := p.mend(ctx); err != nil {
		return err
	}
	return p.report(ctx, pr.asOf)
}

// mark sends one mark to every partition of the tables. The enricher lines its inputs up on it, so one that is not whole gets it too.
func (p *producer) mark(version event.Version, tables []*table) {
	for _, t := range tables {
		p.broadcast(t, event.Event{Op: event.Mark, Version: version, AsOf: t.promise(p.position.AsOf), Passed: p.passed})
	}
	p.lastMark = time.Now()
}

// promise returns the time that a table's mark vouches for, when the stream has passed asOf.
func (t *table) promise(asOf event.Time) event.Time {
	switch {
	case !t.Complete(), t.Ahead != 0, t.SetAside > 0 && t.governs:
		return 0
	case t.SetAside > 0:
		return min(asOf, max(t.SetAsideSince, event.LongAgo))
	}
	return asOf
}

// interimDue reports whether a view's changes wait for a mark, and one can be sent.
func (p *producer) interimDue() bool {
	return !p.inTransaction && !p.meeting && time.Now().After(p.nextInterim) && slices.ContainsFunc(p.tables, (*table).awaitsMark)
}

func (t *table) awaitsMark() bool { return t.companions != nil && (t.unmarked || len(t.waiting) > 0) }

// markInterim spares the views' changes the wait for the next probe. The mark vouches for no later time than the last one did.
func (p *producer) markInterim(ctx context.Context) error {
	if err := p.completeAll(ctx); err != nil {
		return err
	}
	// A revoke can be DDL that makes no event, such as a dropped partition. Looking for it takes at most a tenth of the time.
	if slices.ContainsFunc(p.Config.Views, func(v config.View) bool { return v.Rules() != nil }) {
		began := time.Now()
		if err := p.refresh(ctx); err != nil {
			return err
		}
		p.nextInterim = began.Add(10 * time.Since(began))
	}

	wanted := map[config.TableName]bool{}
	for _, t := range p.tables {
		if t.awaitsMark() {
			for _, name := range t.companions {
				wanted[name] = true
			}
		}
	}
	p.mark(p.next(p.position.CommitTime), slices.DeleteFunc(slices.Clone(p.tables), func(t *table) bool { return !wanted[t.rules.Name] }))
	return nil
}

func (p *producer) report(ctx context.Context, asOf event.Time) error {
	for _, t := range p.tables {
		var r control.Report
		switch {
		case t.Problem != "" && t.passing:
			r = control.Report{Text: t.Problem}
		case t.Problem != "":
			r = control.Report{Text: t.Problem, AsOf: asOf}
		case t.TopicLost:
			r = t.topicGap(asOf)
		case t.SetAside > 0 && t.governs && !t.Load.Wanted:
			r = control.Report{Text: fmt.Sprintf("table %s has rows set aside, and the views that depend on it wait; mend those rows", t.Name), AsOf: asOf}
		case t.Load.Wanted:
			r = t.trouble
		}
		if err := p.Board.Report(ctx, control.Subject{Stage: control.Producer, Target: t.Name}, r); err != nil {
			return err
		}
	}
	return p.Board.Report(ctx, wholeStage, control.Report{})
}
