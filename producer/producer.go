// Package producer reads PostgreSQL, assigns versions and publishes. It alone
// owns the slot, the publication, the tables' topics and the checkpoint.
//
// One goroutine orders everything. Events and the checkpoint commit in one Kafka
// transaction, and the slot is confirmed afterwards. On any error all of it is
// dropped and opened again from the checkpoint.
package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/postgres"
	"treeline/pkg/service"
	"treeline/pkg/stage"
)

// Service is the producer.
type Service stage.Env

var wholeStage = control.Subject{Stage: control.Producer}

// Run publishes until ctx ends, or until a fault that only an operator can mend.
func (s Service) Run(ctx context.Context) error {
	return service.Retry(ctx, s.Log, s.Board.Reporting(wholeStage, s.run))
}

// producer is the state of one run.
type producer struct {
	Service
	conn   *pgx.Conn
	reader reader
	stream *stream
	writer *kafka.Writer

	position control.Position
	topics   []kafka.Topic // all that the run writes to
	tables   []*table
	byOID    map[uint32]*table
	catalog  *postgres.Catalog

	transaction
	marks
	witness witness
	scratch
	// unseen lists decoded transactions that other connections may not see yet.
	unseen []uint32
	// waitingBytes is the size of all tables' waiting rows.
	waitingBytes int

	nextRepair, nextChunk, lastCommit time.Time
}

// A Kafka transaction commits after minCommit if the stream is idle, and after maxCommit if not. This sets
// the pace of the whole pipeline: the later stages pass each commit on at once, and it becomes one part in ClickHouse.
const (
	minCommit = 200 * time.Millisecond
	maxCommit = 250 * time.Millisecond
	// backlogCommit is for changes that are seconds old anyway. A commit costs the brokers work in each partition.
	backlogCommit = time.Second
)

func (s Service) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	p := &producer{Service: s, reader: reader{config: s.Config}}
	p.layouts = map[uint32][]*pglogrepl.RelationMessageColumn{}
	defer p.close()
	group.Go(func() error {
		if err := p.open(ctx); err != nil {
			return err
		}
		p.witness.inherited = p.position.Witness != ""
		targets := s.Config.Targets()
		for _, t := range p.tables {
			t.role = roleOf(s.Config, targets, t.rules.Name)
		}
		group.Go(func() error { return p.stream.run(ctx) })
		group.Go(func() error { return s.watchServer(ctx) })
		return p.loop(ctx)
	})
	return group.Wait()
}

func (p *producer) close() {
	if p.stream != nil {
		p.stream.close()
	}
	if p.conn != nil {
		postgres.Close(p.conn)
	}
	if p.writer != nil {
		p.writer.Close()
	}
	p.reader.close()
}

// watchServer ends the run when PostgreSQL shuts down, even while Kafka blocks the
// loop. A shutdown waits for the stream until all is confirmed or the connection is gone.
func (s Service) watchServer(ctx context.Context) error {
	conn, err := postgres.Connect(ctx, s.Config)
	if err != nil {
		return err
	}
	defer postgres.Close(conn)
	for err == nil {
		if err = service.Sleep(ctx, time.Second); err == nil {
			patient, cancel := context.WithTimeout(ctx, time.Minute)
			err = conn.Ping(patient)
			cancel()
		}
	}
	return fmt.Errorf("lost the connection to PostgreSQL: %w", err)
}

func (p *producer) loop(ctx context.Context) error {
	idle := time.NewTimer(0)
	defer idle.Stop()
	for {
		var err error
		select {
		case b := <-p.stream.batches:
			err = p.apply(ctx, b)
		case <-idle.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if gap, ok := errors.AsType[gapError](err); ok {
			p.position.Gap = string(gap)
			err = errors.Join(err, p.commit(ctx))
		} else if errors.Is(err, errPublicationGone) {
			p.position.Publication = 0
			err = errors.Join(err, p.commit(ctx))
		}
		if err != nil {
			return err
		}

		if time.Now().After(p.nextTick) {
			if err := p.tick(ctx); err != nil {
				return err
			}
		}
		loaded := false
		if !p.inTransaction && len(p.stream.batches) == 0 {
			if loaded, err = p.loadChunk(ctx); err != nil {
				return err
			}
		}
		if p.commitDue(loaded) {
			if err := p.markAndCommit(ctx); err != nil {
				return err
			}
		}
		switch {
		case loaded:
			idle.Reset(0)
		case p.uncommitted() || slices.ContainsFunc(p.tables, func(t *table) bool { return t.Load.Since != 0 }):
			idle.Reset(max(time.Until(p.lastCommit.Add(minCommit)), minCommit/8))
		default:
			idle.Reset(time.Until(p.nextTick))
		}
	}
}

func (p *producer) commitPace() (least, most time.Duration) {
	if p.catalog.Now-p.position.CommitTime > event.Time(2*backlogCommit.Microseconds()) {
		return backlogCommit, backlogCommit
	}
	return minCommit, maxCommit
}

func (p *producer) commitDue(loading bool) bool {
	least, most := p.commitPace()
	busy := loading || p.inTransaction || len(p.stream.batches) > 0
	return p.writer.Age() > most || !busy && p.uncommitted() && time.Since(p.lastCommit) > least
}

// next returns a version for something that happened at the given source time, or at no particular time if that is 0.
func (p *producer) next(cause event.Time) event.Version {
	p.position.Version = p.position.Version.Next(event.Version(cause))
	return p.position.Version
}
