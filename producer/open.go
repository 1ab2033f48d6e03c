package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/forget"
	"treeline/pkg/kafka"
	"treeline/pkg/postgres"
	"treeline/pkg/preflight"
	"treeline/pkg/service"
	"treeline/pkg/stage"
)

// startup makes a producer from what is durable. It owns the run's connections.
type startup struct {
	Service
	group  *errgroup.Group
	conn   *pgx.Conn
	reader *reader
	peers  *peers
	writer *kafka.Writer
	brake  *forget.Brake
	stream *stream

	cursor      *cursor
	stored      *control.Checkpoint
	stateTopics []kafka.Topic
}

func (s *startup) close() {
	if s.stream != nil {
		s.stream.close()
	}
	if s.conn != nil {
		postgres.Close(s.conn)
	}
	if s.writer != nil {
		s.writer.Close()
	}
	if s.brake != nil {
		s.brake.Stop()
	}
	s.reader.close()
	s.peers.close()
}

// open takes over from the last producer and starts the stream. Nothing is created in PostgreSQL until the tables pass.
func (s *startup) open(ctx context.Context) (p *producer, err error) {
	name := s.Config.SlotName()
	if s.conn, err = postgres.Connect(ctx, s.Config); err != nil {
		return nil, err
	}
	server, err := postgres.ReadServer(ctx, s.conn, name)
	if err != nil {
		return nil, err
	}
	if faults := server.ProducerFaults(name); faults != nil {
		return nil, service.Fatal(errors.Join(faults...))
	}
	replication, err := postgres.ConnectReplication(ctx, s.Config)
	if err != nil {
		return nil, err
	}
	defer postgres.Close(replication) // does nothing once the stream has taken it over
	if err := s.lead(ctx, replication); err != nil {
		return nil, err
	}

	stop := keepAlive(ctx, replication)
	p, server, err = s.prepare(ctx)
	if err := cmp.Or(stop(), err); err != nil {
		return nil, err
	}
	position := &s.cursor.position
	if position.End == 0 {
		if err := s.newSlot(ctx, p, replication, server); err != nil {
			return nil, err
		}
	} else {
		s.cursor.meeting = position.Commit != 0 && server.Slot.Confirmed <= position.Commit
		if server.HasFailoverSlots() && !server.Slot.Failover {
			if err := replication.Exec(ctx, "ALTER_REPLICATION_SLOT "+config.Quote(name)+" (FAILOVER true)").Close(); err != nil {
				return nil, fmt.Errorf("turn on failover for replication slot %s: %w", name, err)
			}
		}
	}
	s.Log.Info("streaming", "slot", name, "after", position.End.String(), "tables", len(s.Config.Tables))
	s.stream, err = startStream(ctx, replication, name)
	p.stream = s.stream
	return p, err
}

// prepare takes over the checkpoint and the tables, and also returns the server as it is by then.
func (s *startup) prepare(ctx context.Context) (_ *producer, _ *postgres.Server, err error) {
	if s.Config, err = control.FetchConfig(ctx, s.Config, s.Kafka); err != nil {
		return nil, nil, err
	}
	if err := s.checkIdentity(ctx); err != nil {
		return nil, nil, err
	}
	defer announce(s.Log, "preparing the topics, the publication and the schemas", len(s.Config.Tables))()
	written := append(s.topicNames(), s.Config.CheckpointTopic(), s.Config.DeadLetterTopic(), s.Config.SchemaTopic(), s.Config.ControlTopic())
	if err := s.Kafka.Mend(ctx, s.Log, written...); err != nil {
		return nil, nil, err
	}
	if s.brake, err = forget.StartBrake(ctx, stage.Env(s.Service), s.Config.ProducerID(), s.ownTopics(s.topicNames())); err != nil {
		return nil, nil, err
	}
	if err := s.takeOver(ctx); err != nil {
		return nil, nil, err
	}
	server, err := postgres.ReadServer(ctx, s.conn, s.Config.SlotName()) // the slot may have moved while we stood by
	if err != nil {
		return nil, nil, err
	}
	if err := s.checkContinuity(ctx, server); err != nil {
		return nil, nil, err
	}
	if err := s.checkTables(ctx); err != nil {
		return nil, nil, err
	}
	p := s.assemble(s.makeTables())
	if err := s.openTables(ctx, p); err != nil {
		return nil, nil, err
	}
	if err := s.openCatalog(ctx, p); err != nil {
		return nil, nil, err
	}
	return p, server, s.restore(ctx, p)
}

func (s *startup) takeOver(ctx context.Context) error {
	topics, err := s.Kafka.Ensure(ctx, kafka.State, s.Config.CheckpointTopic(), s.Config.DeadLetterTopic())
	if err != nil {
		return err
	}
	if s.stateTopics, err = s.Registry.Topics(ctx); err != nil {
		return err
	}
	s.stateTopics = slices.AppendSeq(s.stateTopics, maps.Values(topics))
	// Fence first: the previous producer could still commit after we had read the checkpoint.
	defer announce(s.Log, "preparing the topics, the publication and the schemas", len(s.Config.Tables))()
	written := append(s.topicNames(), s.Config.CheckpointTopic(), s.Config.DeadLetterTopic())
	if s.writer, err = s.Kafka.NewWriter(ctx, s.Log, s.Config.ProducerID(), written...); err != nil {
		return err
	}
	if s.stored, err = control.FetchCheckpoint(ctx, s.Config, s.Kafka); err != nil {
		return err
	}
	if !slices.EqualFunc(s.Config.Tables, s.stored.Resolve(s.Config).Tables, func(a, b config.Table) bool { return a.Name == b.Name }) {
		return errors.New("the last producer took up or let go a table while this one was starting")
	}
	return nil
}

// checkTables refuses to start with a table that has never worked. One that has broken since does not hold up the others.
func (s *startup) checkTables(ctx context.Context) error {
	faults, err := preflight.Tables(ctx, s.conn, s.Config, s.stored.Tables, nil)
	if err != nil {
		return err
	}
	var fatal []error
	for _, f := range faults {
		if f.Established {
			s.Log.Warn("starting despite a fault", "error", f.Err)
		} else {
			fatal = append(fatal, f.Err)
		}
	}
	return service.Fatal(errors.Join(fatal...))
}

func (s *startup) topicNames() []string {
	var names []string
	for _, t := range s.Config.Tables {
		names = append(names, s.Config.TableTopic(t.Name))
	}
	return names
}

// topicBatch is how many topics one request may create.
const topicBatch = 100

// ensureTopics creates those of the tables' topics that are missing, and returns them all.
func (s *startup) ensureTopics(ctx context.Context) (map[string]kafka.Topic, error) {
	all, meter := map[string]kafka.Topic{}, newMeter(s.Log, "creating topics")
	for names := range slices.Chunk(s.topicNames(), topicBatch) {
		topics, err := s.Kafka.Ensure(ctx, kafka.Data, names...)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, topics)
		meter.show(len(all), len(s.Config.Tables))
	}
	return all, nil
}

// makeTables joins the configured tables with their stored state.
func (s *startup) makeTables() (tables []*table) {
	targets := s.Config.Targets()
	for i, rules := range s.Config.Tables {
		name := rules.Name.String()
		state := s.stored.Tables[name]
		if state == nil {
			state = newState(s.Config, rules.Name)
		}
		tables = append(tables, &table{Table: state, index: i, rules: rules, role: roleOf(s.Config, targets, rules.Name)})
	}
	return tables
}

// assemble wires the parts together. Each uses only those that are made before it.
func (s *startup) assemble(tables []*table) *producer {
	c := s.Config
	p := &producer{Service: s.Service, conn: s.conn, writer: s.writer, stateTopics: s.stateTopics, cursor: s.cursor, peers: s.peers}
	p.probes = newProbes(&p.cursor.position)
	p.checkpoint = newCheckpoint(s.writer, c.CheckpointTopic())
	p.topics = &topics{writer: s.writer, checkpoint: p.checkpoint}
	p.publisher = &publisher{
		log: s.Log, registry: s.Registry, maxRowBytes: c.MaxRowBytes, hasher: column.NewHasher(c.HashKey), cursor: p.cursor, checkpoint: p.checkpoint, topics: p.topics,
		deadLetters: &deadLetters{
			log: s.Log, writer: s.writer, topic: c.DeadLetterTopic(), cursor: p.cursor, checkpoint: p.checkpoint, rows: map[string]map[string]bool{},
		},
	}
	p.barrier = &barrier{conn: s.conn, writers: map[*table][]postgres.OpenTransaction{}}
	p.matches = newMatches(s.Service, s.stored, tables)
	p.catalog = &catalog{
		config: c, log: s.Log, cursor: p.cursor, checkpoint: p.checkpoint, barrier: p.barrier, publisher: p.publisher,
		watch: postgres.NewWatch(s.conn, c.FileOnly()), matches: p.matches, tables: tables,
	}
	p.publication = &publication{config: c, log: s.Log, group: s.group}
	p.layouts = &layouts{cursor: p.cursor, catalog: p.catalog, barrier: p.barrier, checkpoint: p.checkpoint, byRelation: map[uint32]layout{}}
	p.parking = &parking{catalog: p.catalog, checkpoint: p.checkpoint, barrier: p.barrier, reader: s.reader, publisher: p.publisher}
	p.lookups = &lookups{cursor: p.cursor, catalog: p.catalog, barrier: p.barrier, reader: s.reader, publisher: p.publisher, parking: p.parking}
	p.changes = &changes{catalog: p.catalog, layouts: p.layouts, lookups: p.lookups, publisher: p.publisher}
	p.loads = &loads{
		log: s.Log, rate: c.Snapshot.RowsPerSecond, conn: s.conn, tables: tables,
		catalog: p.catalog, checkpoint: p.checkpoint, barrier: p.barrier, reader: s.reader, publisher: p.publisher,
	}
	p.purges = &purges{
		config: c, log: s.Log, kafka: s.Kafka, group: s.group, tables: tables,
		catalog: p.catalog, checkpoint: p.checkpoint, barrier: p.barrier, reader: s.reader, publisher: p.publisher,
	}
	p.repairs = &repairs{
		log: s.Log, board: s.Board, tables: tables, cursor: p.cursor, barrier: p.barrier, reader: s.reader, publisher: p.publisher, commit: p.commit,
	}
	p.marks = &marks{
		cursor: p.cursor, probes: p.probes, catalog: p.catalog, lookups: p.lookups, topics: p.topics,
		hasRules: slices.ContainsFunc(c.Views, func(v config.View) bool { return v.Rules() != nil }),
	}
	p.reports = &reports{board: s.Board, whole: s.subject(), tables: tables, loads: p.loads, parking: p.parking, purges: p.purges}
	p.brake, p.janitor = s.brake, forget.NewJanitor(stage.Env(s.Service), s.writer)
	p.tendTopics(tables)
	p.chores = &chores{log: s.Log, tables: tables, topics: p.topics, loads: p.loads, catalog: p.catalog}
	return p
}

// openTables gives the tables their topics. It takes the tables, and the rests that are kept, out of s.stored.
func (s *startup) openTables(ctx context.Context, p *producer) error {
	topics, err := s.ensureTopics(ctx)
	if err != nil {
		return err
	}
	if err := s.Kafka.AdmitLargeRows(ctx, s.topicNames()...); err != nil {
		return err
	}
	now, err := postgres.Now(ctx, s.conn)
	if err != nil {
		return err
	}
	if s.cursor.position.End == 0 {
		s.cursor.versionAt(now) // above all that an earlier slot or checkpoint gave
	}

	for _, t := range p.catalog.tables {
		topic := topics[s.Config.TableTopic(t.rules.Name)]
		if p.attach(t, topic, s.stored.Rests[topic.Name], now) {
			delete(s.stored.Rests, topic.Name)
		}
		delete(s.stored.Tables, t.Name)
	}
	return nil
}

// openCatalog reads the catalog, and brings the tables and the publication in line with it.
func (s *startup) openCatalog(ctx context.Context, p *producer) error {
	if err := p.catalog.read(ctx); err != nil {
		return err
	}
	if p.takeUp(ctx, p.matches.due(time.Now().Add(probation))) { // no stream is held yet, so none has to wait
		if err := p.catalog.read(ctx); err != nil {
			return err
		}
	}
	if position := &s.cursor.position; position.End != 0 && !p.catalog.hasPublication(position.Publication) {
		s.Log.Warn("the publication was dropped, and the slot cannot decode past that; starting a new slot")
		position.End = 0
	}
	if statements := allowed(p.catalog.amendments); statements != nil {
		worked, err := p.publication.amend(ctx, statements)
		if err != nil {
			return err
		}
		p.publication.finish(worked)
		if err := p.catalog.read(ctx); err != nil {
			return err
		}
	}
	if p.catalog.reading.Publication == nil {
		return errors.New("the publication could not be created")
	}
	return p.catalog.settle(ctx)
}

// restore hands the remaining stored state to its parts, and withdraws what no table has claimed.
func (s *startup) restore(ctx context.Context, p *producer) error {
	records := s.Kafka.Map(s.Config.DeadLetterTopic())
	defer records.Close()
	letters, err := control.ReadDeadLetters(ctx, records)
	if err != nil {
		return err
	}
	for _, d := range letters {
		p.publisher.deadLetters.remember(d.Table, d.Row)
	}
	byName := map[string]*table{}
	for _, t := range p.catalog.tables {
		byName[t.Name] = t
	}
	for _, page := range s.stored.Parked {
		p.parking.restore(byName[page.Table], page)
	}
	p.loads.listRunning()

	for _, t := range s.stored.Tables { // these have left the configuration, and start a new epoch if they return
		if t.TopicID != "" && byName[t.Name] == nil {
			t.TopicID = ""
			p.checkpoint.saveTable(t)
		}
	}
	for topic := range s.stored.Rests {
		p.checkpoint.withdrawRest(topic)
	}
	s.stored = nil
	return nil
}
