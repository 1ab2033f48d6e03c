// Package consumer owns every ClickHouse DDL statement and insert, and the offset ledger.
//
// Each topic has one owner among the running consumers, with a sink for each shard. So a
// table's DDL needs no coordination, and a batch can hold all its partitions in one block.
package consumer

import (
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/identity"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/stage"
	"treeline/pkg/warehouse"
)

// Service is the consumer.
type Service stage.Env

// shared is what all of a process's sinks have in common.
type shared struct {
	Service
	// warehouse has the configured database. On a cluster that has the Distributed tables.
	warehouse *warehouse.DB
	ledgers   []*ledger // one for each shard
	memory    *semaphore.Weighted
	free      int // each batch's part of freeBytes
	replays   *replayRequests
}

// Run fills this process's share of the tables until ctx ends, or until a fault that only an operator can mend.
func (s Service) Run(ctx context.Context) error {
	db, err := warehouse.Open(s.Config)
	if err != nil {
		return err
	}
	defer db.Close()
	var topics []string
	targets := map[string]config.Target{}
	for _, t := range s.Config.Targets() {
		topics, targets[t.Topic] = append(topics, t.Topic), t
	}

	wholeStage := control.Subject{Stage: control.Consumer}
	return service.Retry(ctx, s.Log, s.Board.Reporting(wholeStage, func(ctx context.Context) error {
		shards, err := db.Shards(ctx)
		if err != nil {
			return err
		}
		if err := s.Identity.AwaitGroup(ctx, s.Log, db); err != nil {
			return err
		}
		if err := s.Identity.Check(ctx, identity.Database, identity.Tables); err != nil { // Kafka may have been away at the start
			return err
		}
		c := shared{Service: s, warehouse: db, memory: semaphore.NewWeighted(sharedBytes), replays: &replayRequests{board: s.Board}}
		c.free = min(freeBytes/(len(topics)*len(shards)), 2<<20)
		for _, shard := range shards {
			l := newLedger(shard, s.Identity.Source)
			if err := l.create(ctx); err != nil {
				return err
			}
			c.ledgers = append(c.ledgers, l)
		}
		if err := s.Board.Report(ctx, wholeStage, control.Report{}); err != nil {
			return err
		}
		return s.Kafka.Share(ctx, s.Log, s.Config.ConsumerGroup(), topics, func(ctx context.Context, topic string, member *kafka.Member) error {
			return c.fill(ctx, targets[topic], member)
		})
	}))
}

// fill keeps a table on every shard for as long as this process owns its topic.
func (c shared) fill(ctx context.Context, target config.Target, member *kafka.Member) error {
	subject := control.Subject{Stage: control.Consumer, Target: target.Name}
	c.Log = c.Log.With("table", target.Table)
	return service.Retry(ctx, c.Log, c.Board.Reporting(subject, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		reports := &shardReports{board: c.Board, subject: subject, latest: make([]*control.Report, len(c.ledgers))}
		for _, l := range c.ledgers {
			s := &sink{shared: c, db: l.db, ledger: l, target: target, reports: reports}
			if place := l.db.Place(); place != "" {
				s.Log = s.Log.With("shard", place)
			}
			group.Go(func() error { return s.run(ctx, member) })
		}
		return group.Wait()
	}))
}
