// Package consumer owns every ClickHouse DDL statement and insert, and the offset ledger.
//
// Each topic has one sink, with one owner among the running consumers. So a table's DDL
// needs no coordination, and a batch can hold all its partitions in one block.
package consumer

import (
	"context"

	"golang.org/x/sync/semaphore"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/stage"
	"treeline/pkg/warehouse"
)

// Service is the consumer.
type Service stage.Env

// Run fills this process's share of the tables until ctx ends, or until a fault that only an operator can mend.
func (s Service) Run(ctx context.Context) error {
	db, err := warehouse.Open(s.Config)
	if err != nil {
		return err
	}
	defer db.Close()
	ledger, memory := newLedger(db), semaphore.NewWeighted(sharedBytes)

	var topics []string
	targets := map[string]config.Target{}
	for _, t := range s.Config.Targets() {
		topics, targets[t.Topic] = append(topics, t.Topic), t
	}
	fill := func(ctx context.Context, topic string, member *kafka.Member) error {
		target := targets[topic]
		subject, log := control.Subject{Stage: control.Consumer, Target: target.Name}, s.Log.With("table", target.Table)
		return service.Retry(ctx, log, s.Board.Reporting(subject, func(ctx context.Context) error {
			sink := &sink{Service: s, db: db, ledger: ledger, memory: memory, member: member, target: target, subject: subject}
			sink.Log = log
			return sink.run(ctx)
		}))
	}
	wholeStage := control.Subject{Stage: control.Consumer}
	return service.Retry(ctx, s.Log, s.Board.Reporting(wholeStage, func(ctx context.Context) error {
		if err := ledger.create(ctx); err != nil {
			return err
		}
		if err := s.Board.Report(ctx, wholeStage, control.Report{}); err != nil {
			return err
		}
		return s.Kafka.Share(ctx, s.Log, s.Config.ConsumerGroup(), topics, fill)
	}))
}
