// Package enricher owns paths and the views' rows. Each part of a view, and each shortcut, is one task, with one
// owner among the running enrichers. The logic is in packages engine and follower; this one gives it Kafka and a store.
package enricher

import (
	"context"
	"maps"
	"slices"
	"sync"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/forget"
	"treeline/pkg/identity"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/stage"
)

// Service is the enricher.
type Service stage.Env

// Run keeps this process's share of the views until ctx ends, or until a fault that only an operator can mend.
func (s Service) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var removing sync.WaitGroup
	defer removing.Wait()
	defer cancel()
	removing.Go(func() { s.removeIdleStores(ctx) })
	if len(s.Config.Views) == 0 {
		s.Log.Info("the configuration has no hierarchy, so there is nothing to do")
		<-ctx.Done()
		return nil
	}
	var topics []string
	written := map[string]kafka.Layout{}
	targets, parts := map[string]config.Target{}, map[string]int32{}
	for _, t := range s.Config.Targets() {
		if t.View {
			topics, targets[t.Topic], parts[t.Topic] = append(topics, t.Topic), t, s.Config.EnricherParts(t)
			written[t.Topic] = kafka.Data
			for _, name := range s.Config.PartNames(t) {
				written[s.Config.ChangelogTopic(name)] = kafka.Changelog
			}
		}
	}
	cache := newCache(s.Config, targets)
	defer cache.Unref()
	return service.Retry(ctx, s.Log, func(ctx context.Context) error {
		if _, err := s.Kafka.Describe(ctx, topics...); err != nil {
			return err
		}
		if err := s.Identity.Check(ctx, identity.Database, identity.Consumers); err != nil { // Kafka may have been away at the start
			return err
		}
		if err := s.Kafka.Mend(ctx, s.Log, slices.Sorted(maps.Keys(written))...); err != nil {
			return err
		}
		brake, err := forget.StartBrake(ctx, stage.Env(s), s.Config.EnricherGroup(), written)
		if err != nil {
			return err
		}
		defer brake.Stop()
		return s.Kafka.Share(ctx, s.Log, s.Config.EnricherGroup(), parts, func(ctx context.Context, unit kafka.Unit, _ *kafka.Member) error {
			if unit.Topic == kafka.Unsubscribed {
				return nil
			}
			t := task{Service: s, cache: cache, target: targets[unit.Topic], part: config.Part{Index: unit.Part, Count: parts[unit.Topic]}}
			t.name = t.part.Name(t.target.Name)
			t.subject, t.Log = control.Subject{Stage: control.Enricher, Target: t.name}, s.Log.With("view", t.name)
			return service.Retry(ctx, t.Log, s.Board.Reporting(t.subject, t.run))
		})
	})
}
