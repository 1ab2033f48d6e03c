package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/warehouse"
)

// sink fills one table from its topic. After any error a new sink starts from the ledger.
type sink struct {
	Service
	db      *warehouse.DB
	ledger  *ledger
	memory  *semaphore.Weighted
	member  *kafka.Member
	target  config.Target
	subject control.Subject

	topic kafka.Topic
	feed  *kafka.Feed
	// table is the one being filled; zero if there is none yet. entries is its part of the ledger.
	table   warehouse.Table
	entries []warehouse.Entry
	// schema is the table's. It is nil until the registry or an event supplies it.
	schema  *event.Schema
	layout  layout
	sources map[event.SchemaID]*source
	// lastSizes describes the last block, if the next is likely to be like it.
	lastSizes []int

	// seen is the latest source time that each partition has promised, gap or not.
	seen      []event.Version
	loggedGap bool
}

// insertPause spaces out the inserts of a table that is keeping up. Each makes a part, which ClickHouse has to merge.
const insertPause = 200 * time.Millisecond

func (s *sink) run(ctx context.Context) error {
	pending, err := s.open(ctx)
	if s.feed != nil {
		defer s.feed.Close()
	}
	for ; err == nil; pending = nil {
		err = s.round(ctx, pending)
	}
	return err
}

// open returns the batch that the last owner may have inserted without advancing the ledger.
func (s *sink) open(ctx context.Context) (*intent, error) {
	topics, err := s.Kafka.Ensure(ctx, kafka.Data, s.target.Topic)
	if err != nil {
		return nil, err
	}
	s.topic = topics[s.target.Topic]
	// The intent comes first. Read the other way round, the last owner could finish a batch in between.
	committed, err := s.member.Committed(ctx, s.topic)
	if err != nil {
		return nil, err
	}
	state, err := s.ledger.read(ctx)
	if err != nil {
		return nil, err
	}
	if _, exists := state.Tables[warehouse.Ledger]; !exists {
		if err := s.ledger.create(ctx); err != nil {
			return nil, err
		}
	}
	if err := s.findTable(ctx, state); err != nil {
		return nil, err
	}
	s.entries, s.seen, s.sources = state.Entries(s.table, s.topic), make([]event.Version, s.topic.Partitions), map[event.SchemaID]*source{}

	if s.table.Name != "" {
		schema, err := s.Registry.Schema(ctx, s.table.Schema)
		if err == nil && schema.Topic == s.topic.Name && schema.Revision == s.table.Revision {
			s.use(schema)
			err = s.reconcile(ctx)
		}
		if err != nil && !errors.Is(err, event.ErrUnknownSchema) {
			return nil, err
		}
	}
	s.feed, err = s.Kafka.OpenFeed(ctx, func(_ kafka.Topic, p int32) int64 { return s.entries[p].Position }, s.topic)
	if errors.Is(err, kafka.ErrRewound) {
		return nil, fmt.Errorf("gap: %w. To recover, delete the topic and run `treeline snapshot %s`", err, s.target.Name)
	}
	if err != nil || s.schema == nil {
		return nil, err
	}
	return s.unfinished(committed), nil
}

// round stores one batch, and then makes the change of schema that ended it, if one did.
func (s *sink) round(ctx context.Context, pending *intent) error {
	b := s.newBatch(pending)
	err := s.collect(ctx, b)
	full := b.full()
	if err == nil {
		err = s.store(ctx, b)
	}
	s.memory.Release(int64(b.reserved))
	if err != nil {
		return err
	}
	if err := s.finishEpoch(ctx); err != nil {
		return err
	}
	if err := s.report(ctx); err != nil {
		return err
	}
	switch next := b.nextSchema(s.table.Epoch); {
	case next != nil && next.Epoch > s.table.Epoch:
		return s.beginEpoch(ctx, next)
	case next != nil:
		return s.revise(ctx, next)
	case b.block != nil && !full:
		return service.Sleep(ctx, time.Until(b.began.Add(insertPause)))
	}
	return nil
}

func (s *sink) report(ctx context.Context) error {
	var r control.Report
	if p := slices.IndexFunc(s.entries, func(e warehouse.Entry) bool { return e.Gap != 0 }); p >= 0 {
		r = control.GapReport(fmt.Sprintf("records of topic %s, partition %d were deleted or damaged before they reached ClickHouse", s.topic.Name, p), s.target.Name, s.seen[p])
		if !s.loggedGap {
			s.Log.Error("table is not whole; the others go on", "error", r.Text)
		}
	}
	s.loggedGap = r.Gap
	return s.Board.Report(ctx, s.subject, r)
}
