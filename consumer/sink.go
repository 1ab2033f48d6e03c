package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/warehouse"
)

// sink fills one table on one shard from its topic. After any error a new sink starts from the ledger.
type sink struct {
	shared
	db      warehouse.Shard
	ledger  *ledger
	target  config.Target
	reports *shardReports

	topic kafka.Topic
	// partitions are those that the shard holds. The feed's queues, and all slices here, follow their order.
	partitions []int32
	feed       *kafka.Feed
	claim      *claim
	role       int // serving or replaying
	// pending is the batch that the last owner may have inserted without advancing the ledger.
	pending *intent
	// table is the one being filled; zero if there is none yet. entries is its part of the ledger.
	table   warehouse.Table
	entries []warehouse.Entry
	// schema is the table's. It is nil until the registry or an event supplies it.
	schema  *event.Schema
	layout  layout
	sources map[event.SchemaID]*source
	// lastSizes describes the last block, if the next is likely to be like it.
	lastSizes []int
	// When the last insert began, and when the ledger was last written.
	lastInsert, written time.Time
	// starved says that its last wait for a grant was in vain.
	starved bool

	// seen is the last source time that each partition has promised, and whole the last promise that came with no gap before it.
	seen      []event.Time
	whole     []promise
	loggedGap bool
	// rulePassed is how far the tables of a view's rule were last seen to have come.
	rulePassed event.Sequence

	replayState
}

func (s *sink) run(ctx context.Context, member *kafka.Member) error {
	if err := s.open(ctx, member); err != nil {
		return err
	}
	defer s.feed.Close()
	defer s.closeReplay()
	for {
		if err := s.round(ctx); err != nil {
			return err
		}
	}
}

func (s *sink) open(ctx context.Context, member *kafka.Member) error {
	topics, err := s.Kafka.Ensure(ctx, kafka.Data, s.target.Topic)
	if err != nil {
		return err
	}
	s.topic = topics[s.target.Topic]
	for p := range s.topic.Partitions {
		if s.db.Holds(p) {
			s.partitions = append(s.partitions, p)
		}
	}
	if s.partitions == nil {
		return fmt.Errorf("topic %s has %d partitions, too few for %d shards; add partitions to it, and raise kafka.partitions", s.topic.Name, s.topic.Partitions, s.db.Count)
	}
	// The intent comes first. Read the other way round, the last owner could finish a batch in between.
	if s.claim, err = readClaim(ctx, member, s.topic, s.partitions); err != nil {
		return err
	}
	if s.replayAsked, err = s.replays.asked(ctx, s.target.Name); err != nil {
		return err
	}
	state, err := s.ledger.read(ctx)
	if err != nil {
		return err
	}
	if state.Tables[warehouse.Ledger].Format != warehouse.LedgerFormat {
		if err := s.ledger.create(ctx); err != nil {
			return err
		}
	}
	if err := s.findTable(ctx, state); err != nil {
		return err
	}
	s.entries, s.sources = state.Entries(s.table, s.topic.ID, s.partitions), map[event.SchemaID]*source{}

	if s.table.Name != "" {
		find := s.Registry.Schema
		if state.FilledFromAnother(s.table, s.topic.ID) { // its schemas may have gone with that topic
			find = s.Registry.Lookup
		}
		schema, err := find(ctx, s.table.Schema)
		if err == nil && schema.Topic == s.topic.Name && schema.Revision == s.table.Revision {
			s.use(schema)
			err = s.resume(ctx)
		}
		if err != nil && !errors.Is(err, event.ErrUnknownSchema) {
			return err
		}
	}
	return s.openFeed(ctx)
}

// openFeed starts reading where the entries stand.
func (s *sink) openFeed(ctx context.Context) (err error) {
	s.seen, s.whole = make([]event.Time, len(s.partitions)), make([]promise, len(s.partitions))
	if s.schema != nil {
		s.pending = s.unfinished()
	}
	s.feed, err = s.Kafka.OpenFeed(ctx, func(_ kafka.Topic, p int32) int64 {
		if i := slices.Index(s.partitions, p); i >= 0 {
			return s.entries[i].Position
		}
		return kafka.Skip
	}, s.topic)
	if errors.Is(err, kafka.ErrRewound) {
		return fmt.Errorf("gap: %w. To recover, delete the topic and run `treeline snapshot %s`", err, s.target.Name)
	}
	return err
}

// batch collects and stores one.
func (s *sink) batch(ctx context.Context, limits []int64) (b *batch, err error) {
	b, s.pending = s.newBatch(s.pending), nil
	if err = s.collect(ctx, b, limits); err == nil {
		err = s.store(ctx, b)
	}
	s.release(b)
	return b, err
}

// round stores one batch, and then makes the change of schema that ended it, if one did.
func (s *sink) round(ctx context.Context) error {
	before := s.entries[0].Mark
	b, err := s.batch(ctx, nil)
	if errors.Is(err, errFolded) {
		return cmp.Or(s.refill(ctx), err)
	} else if err != nil {
		return err
	}
	marked := b.entries[0].Mark != before
	if slices.Max(b.sweeps) != 0 {
		s.refusal = nil // a snapshot has ended, and may have made the history whole
	}
	for _, step := range []func(context.Context) error{s.finishRebuild, s.report, s.tendReplay} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	switch next := b.nextSchema(s.table.Epoch); {
	case next != nil && next.Epoch > s.table.Epoch:
		return s.beginEpoch(ctx, next)
	case next != nil:
		return s.revise(ctx, next)
	case b.block != nil && !b.full() && !marked:
		return service.Sleep(ctx, backlogPause(time.Since(time.UnixMicro(int64(b.lastVersion))), len(s.Config.Tables)))
	}
	return nil
}

func (s *sink) report(ctx context.Context) error {
	var r control.Report
	if i := slices.IndexFunc(s.entries, func(e warehouse.Entry) bool { return e.Gap != 0 }); i >= 0 {
		r = control.GapReport(fmt.Sprintf("records of topic %s, partition %d were deleted or damaged before they reached ClickHouse", s.topic.Name, s.partitions[i]), s.target.Name, s.seen[i])
		if !s.loggedGap {
			s.Log.Error("table is not whole; the others go on", "error", r.Text)
		}
	}
	if s.loggedGap = r.Gap; !r.Gap && s.refusal != nil && s.table.Shard != s.db.Place() { // without the replay, rows stay on the wrong shards
		r = control.Report{Text: s.refusal.Text, Gap: s.refusal.Gap, AsOf: slices.Min(s.seen)}
	}
	return s.reports.put(ctx, s.db.Index, r)
}
