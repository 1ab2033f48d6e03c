// Package enricher owns paths and the views' rows. Each view is one task, with one
// owner among the running enrichers. The logic is in package engine; this one gives it Kafka and a store.
package enricher

import (
	"context"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/identity"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/stage"
)

// Service is the enricher.
type Service stage.Env

// Run keeps this process's share of the views until ctx ends, or until a fault that only an operator can mend.
func (s Service) Run(ctx context.Context) error {
	if len(s.Config.Views) == 0 {
		s.Log.Info("the configuration has no hierarchy, so there is nothing to do")
		<-ctx.Done()
		return nil
	}
	var topics, written []string
	views := map[string]config.View{}
	for _, v := range s.Config.Views {
		topic := s.Config.ViewTopic(v.Name)
		topics, views[topic] = append(topics, topic), v
		written = append(written, topic, s.Config.ChangelogTopic(v.Name))
	}
	cache := newCache(len(views))
	defer cache.Unref()
	return service.Retry(ctx, s.Log, func(ctx context.Context) error {
		if _, err := s.Kafka.Describe(ctx, topics...); err != nil {
			return err
		}
		if err := s.Identity.Check(ctx, identity.Database, identity.Consumers); err != nil { // Kafka may have been away at the start
			return err
		}
		if err := s.Kafka.Mend(ctx, s.Log, written...); err != nil {
			return err
		}
		return s.Kafka.Share(ctx, s.Log, s.Config.EnricherGroup(), topics, func(ctx context.Context, topic string, _ *kafka.Member) error {
			t := task{Service: s, cache: cache, view: views[topic], subject: control.Subject{Stage: control.Enricher, Target: views[topic].Name}}
			t.Log = s.Log.With("view", t.view.Name)
			return service.Retry(ctx, t.Log, s.Board.Reporting(t.subject, t.run))
		})
	})
}
