package admin

import (
	"context"
	"slices"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
)

// goals finds, for each target, the first of the producer's marks that follows a source time and the end of its tables' loads.
// A wait goes by that mark's place in the producer's order. By its time alone, a step of the source's clock could end the wait early.
type goals struct {
	admin   Admin
	since   event.Time
	records *kafka.Map
	// marks has the version of each target's mark, once it is known.
	marks map[string]event.Sequence
	// judged is the last time of a probe that was looked at. passed says that one has come back which was sent after since.
	judged event.Time
	passed bool
}

func newGoals(a Admin, since event.Time) *goals {
	return &goals{admin: a, since: since, records: a.Kafka.Map(a.Config.CheckpointTopic()), marks: map[string]event.Sequence{}}
}

func (g *goals) close() { g.records.Close() }

func (g *goals) update(ctx context.Context, targets []config.Target) error {
	if !slices.ContainsFunc(targets, func(t config.Target) bool { return g.marks[t.Name] == 0 }) {
		return nil
	}
	checkpoint, err := control.ReadCheckpoint(ctx, g.records)
	if err != nil || checkpoint.Position == nil {
		return err
	}
	if asOf := checkpoint.Position.AsOf; !g.passed && asOf >= g.since && asOf != g.judged {
		now, err := g.admin.now(ctx)
		if err != nil {
			return err
		}
		g.judged, g.passed = asOf, asOf <= now // one from the future was sent before the clock went back
	}
	loading := func(name string) bool {
		t := checkpoint.Tables[name]
		return t == nil || t.TopicID == "" || !t.Whole()
	}
	for _, t := range targets {
		if g.passed && g.marks[t.Name] == 0 && !slices.ContainsFunc(sources(t), loading) {
			g.marks[t.Name] = event.Sequence(checkpoint.Position.Version)
		}
	}
	return nil
}
