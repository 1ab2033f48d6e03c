package producer

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/postgres"
	"treeline/pkg/progress"
	"treeline/pkg/tracking"
)

// matches knows which tables the patterns stand for, and makes newcomers ready to be taken up.
type matches struct {
	config *config.Config
	log    *slog.Logger
	kafka  *kafka.Cluster

	// stored has every table of the checkpoint, and had those of this run, also the ones that have left.
	stored map[string]*tracking.Table
	had    map[string]*table
	// Matches is from the last reading of the catalog.
	tracking.Matches
	// waiting has the candidates that are not refused, and saved is what the checkpoint has of all candidates.
	waiting map[uint32]wait
	saved   []tracking.Candidate
}

// wait is when a candidate may be taken up, and why the last try failed.
type wait struct {
	until   time.Time
	problem string
}

const (
	// probation spares Kafka and ClickHouse the tables that an application makes and drops at once.
	probation = 2 * time.Second
	// newcomersPerTick bounds the time for which the stream is held.
	newcomersPerTick = 20
	// topicPatience is how long Kafka has to make the newcomers' topics, and topicPause spaces out the tries for one that it refuses.
	topicPatience, topicPause = 20 * time.Second, 10 * time.Second
)

func newMatches(s Service, stored *control.Checkpoint, tables []*table) *matches {
	m := &matches{config: s.Config.FileOnly(), log: s.Log, kafka: s.Kafka, stored: map[string]*tracking.Table{}, had: map[string]*table{}, saved: stored.Candidates}
	m.Candidates = stored.Candidates
	maps.Copy(m.stored, stored.Tables)
	for _, t := range tables {
		m.stored[t.Name], m.had[t.Name] = t.Table, t
	}
	return m
}

// sort takes a reading that the tables have not evolved to yet.
func (m *matches) sort(reading *postgres.Catalog) {
	m.Matches = tracking.SortMatches(m.config, reading, m.stored, m.Candidates)
	waiting := map[uint32]wait{}
	for _, c := range m.Candidates {
		if w, seen := m.waiting[c.OID]; seen && c.Problem == "" {
			waiting[c.OID] = w
		} else if c.Problem == "" {
			waiting[c.OID] = wait{until: time.Now().Add(probation)}
		}
	}
	m.waiting = waiting
}

// gone reports whether the patterns no longer stand for a table.
func (m *matches) gone(t *table) bool { return t.rules.Matched && !m.Kept[t.rules.Name] }

// due returns the candidates whose wait is over at the given time.
func (m *matches) due(at time.Time) []tracking.Candidate {
	return slices.DeleteFunc(slices.Clone(m.Candidates), func(c tracking.Candidate) bool { return c.Problem != "" || m.waiting[c.OID].until.After(at) })
}

// prepare gives candidates their topics, and returns them as tables. One that Kafka refuses a topic goes on waiting.
func (m *matches) prepare(ctx context.Context, candidates []tracking.Candidate) (tables []*table, topics map[string]kafka.Topic) {
	var entries []config.Table
	var names []string
	for _, c := range candidates {
		rules, _ := m.config.Entry(c.TableName())
		entries, names = append(entries, rules), append(names, m.config.TableTopic(rules.Name))
	}
	topics, err := m.makeTopics(ctx, names)
	switch {
	case err == nil:
		for _, rules := range entries {
			tables = append(tables, m.table(rules))
		}
	case len(candidates) > 1: // the others come next time
		return m.prepare(ctx, candidates[:len(candidates)/2])
	default:
		name := candidates[0].Name
		err = fmt.Errorf("table %s cannot have its topic: %w; if the name is taken, %s", name, err, config.Target{Name: name}.OtherPlace())
		m.waiting[candidates[0].OID] = wait{time.Now().Add(topicPause), tracking.OrExcept(entries[0], err).Error()}
	}
	return tables, topics
}

func (m *matches) makeTopics(ctx context.Context, names []string) (map[string]kafka.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, topicPatience)
	defer cancel()
	if err := m.kafka.Mend(ctx, m.log, names...); err != nil {
		return nil, err
	}
	topics, err := m.kafka.Ensure(ctx, kafka.Data, names...)
	if err != nil {
		return nil, err
	}
	return topics, m.kafka.AdmitLargeRows(ctx, names...)
}

// table returns the same one for a name that comes back, since other parts may still hold it.
func (m *matches) table(rules config.Table) *table {
	name := rules.Name.String()
	if m.stored[name] == nil {
		m.stored[name] = newState(m.config, rules.Name)
	}
	if m.had[name] == nil {
		m.had[name] = &table{Table: m.stored[name], index: len(m.had), rules: rules, role: role{mayRest: true}}
	}
	return m.had[name]
}

// save stores the candidates, if they have changed.
func (m *matches) save(to *checkpoint) {
	candidates := slices.Clone(m.Candidates)
	for i := range candidates {
		c := &candidates[i]
		if c.Problem == "" {
			c.Problem = m.waiting[c.OID].problem
		}
		if c.Problem != "" && !slices.Contains(m.saved, *c) {
			m.log.Error("table is not replicated; the others go on", "table", c.Name, "error", c.Problem)
		}
	}
	if !slices.Equal(candidates, m.saved) {
		m.saved = candidates
		to.write(control.CandidatesRecord(candidates))
	}
}

// newState is that of a table which the checkpoint does not have.
func newState(c *config.Config, name config.TableName) *tracking.Table {
	return &tracking.Table{Name: name.String(), Schema: event.Schema{Format: event.Format, Topic: c.TableTopic(name)}}
}

// takeUp makes tables of some candidates, and reports whether there are any. The catalog then has to be read, before anything else.
func (p *producer) takeUp(ctx context.Context, candidates []tracking.Candidate) (taken bool) {
	for batch := range slices.Chunk(candidates, topicBatch) {
		tables, topics := p.matches.prepare(ctx, batch)
		for _, t := range tables {
			p.Log.Info("taking up a table", "table", t.Name, "matches", t.rules.Pattern.String())
			p.attach(t, topics[p.Config.TableTopic(t.rules.Name)], nil, p.catalog.now())
			taken = true
		}
		p.setTables(slices.Concat(p.catalog.tables, tables))
	}
	return taken
}

// followMatches takes up the newcomers that are due.
func (p *producer) followMatches(ctx context.Context) error {
	due := p.matches.due(time.Now())
	if !p.takeUp(ctx, due[:min(len(due), newcomersPerTick)]) {
		return nil
	}
	return p.catalog.reread(ctx)
}

// letGo ends the work on the tables that are gone, as if they had left the configuration. No row may be waiting.
func (p *producer) letGo(ctx context.Context) error {
	tables := p.catalog.tables
	if !slices.ContainsFunc(tables, p.matches.gone) {
		return nil
	}
	p.setTables(slices.DeleteFunc(slices.Clone(tables), p.matches.gone))
	for _, t := range tables {
		if !p.matches.gone(t) {
			continue
		}
		p.Log.Info("table no longer matches; its topic and its ClickHouse table stay", "table", t.Name)
		p.topics.remove(t)
		t.Reload(p.catalog.now())
		t.TopicID, t.source = "", catalogState{}
		p.checkpoint.touch(t)
		if err := p.Board.Report(ctx, control.Subject{Stage: control.Producer, Target: t.Name}, control.Report{}); err != nil {
			return err
		}
	}
	return nil
}

func (p *producer) setTables(tables []*table) {
	p.catalog.tables, p.loads.tables, p.purges.tables = tables, tables, tables
	p.repairs.tables, p.reports.tables, p.chores.tables = tables, tables, tables
	p.tendTopics(tables)
}

// attach gives a table its topic, and reports whether the stored rest, which may be nil, is kept.
func (p *producer) attach(t *table, topic kafka.Topic, rest *progress.Rest, now event.Time) (kept bool) {
	if t.Schema.Topic != topic.Name { // It has moved to a spare topic, or back. Nothing was lost.
		t.Schema.Topic, t.TopicID = topic.Name, ""
	}
	p.publisher.add(t)
	kept = p.topics.add(t, topic, rest)
	if hadTopic := t.Schema.Partitions != 0; hadTopic && (t.TopicID != topic.ID || t.Schema.Partitions != topic.Partitions) {
		t.TopicLost = t.TopicID != "" && (t.TopicLost || t.TopicID != topic.ID)
		if t.TopicLost {
			p.Log.Error("table is held up; the others go on", "table", t.Name, "error", t.topicGap(0))
		}
		t.Schema.Epoch = event.Epoch(p.cursor.nextVersion())
		t.Schema.Revision = event.Revision(t.Schema.Epoch)
		t.Reload(now)
	}
	t.TopicID, t.Schema.Partitions = topic.ID, topic.Partitions
	return kept
}
