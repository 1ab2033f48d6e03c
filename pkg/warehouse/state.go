package warehouse

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/service"
)

// Ledger is the table that holds each partition's position. It lives
// with the data, so a restored backup or a dropped table rewinds by itself.
const Ledger = "treeline_offsets"

// Format is the version of the tables' layout, and LedgerFormat that of the ledger's. A ledger of format 1 has no Passed, no Needs and no source.
const Format, LedgerFormat = 1, 2

// Stamp is the comment of a table that the consumer made. It says which schema the table has, or is being altered to.
type Stamp struct {
	Format   int            `json:"treeline"`
	Topic    string         `json:"topic,omitempty"`
	Epoch    event.Epoch    `json:"epoch,omitempty"`
	Revision event.Revision `json:"revision,omitempty"`
	Schema   event.SchemaID `json:"schema,omitempty"`
	// Replay is the last request for one that the table's rows are newer than. A rebuild within an epoch raises it, to tell the new table from the old.
	Replay event.RequestID `json:"replay,omitempty"`
	// Shard is the Place for which the table was filled.
	Shard string `json:"shard,omitempty"`
	// Columns describes a view's columns to the API, which does not read Kafka.
	Columns Columns `json:"columns,omitempty"`
	// Basis is that of a shortcut's schema.
	Basis string `json:"basis,omitempty"`
}

// Columns is a list of columns as JSON, so that stamps can be compared.
type Columns string

// Describe leaves out what only the consumer needs.
func Describe(columns []column.Column) Columns {
	columns = slices.Clone(columns)
	for i := range columns {
		columns[i].Missing = nil
	}
	text, _ := json.Marshal(columns) // strings and numbers cannot fail
	return Columns(text)
}

// List is the inverse of Describe. It is empty if there is no description.
func (c Columns) List() (columns []column.Column) {
	_ = json.Unmarshal([]byte(c), &columns)
	return columns
}

// SQL returns the stamp as a string literal.
func (s Stamp) SQL() string {
	text, _ := json.Marshal(s) // strings and numbers cannot fail
	return Literal(string(text))
}

// Table is a table in the database. Its Stamp is zero if the consumer did not make it.
type Table struct {
	Name string
	UUID string
	Stamp
}

// Entry is a partition's line in the ledger.
type Entry struct {
	// Position is the offset after all that is in the table.
	Position int64
	// Mark is the last source time up to which the partition's rows are whole.
	Mark event.Time
	// Passed is that mark's place in the producer's order, which no clock can disturb.
	Passed event.Sequence
	// Needs is the highest that any of a view's rows has had. Its rule's tables must have passed it.
	Needs event.Sequence
	Gap   event.Gap
}

// State is one reading of the tables and the ledger.
type State struct {
	Tables  map[string]Table
	entries map[string]map[string]map[int32]Entry // by table UUID, topic id and partition
}

// Entries returns the ledger's lines for a table and the given partitions of its topic.
func (s *State) Entries(table Table, topicID string, partitions []int32) []Entry {
	entries := make([]Entry, len(partitions))
	for i, p := range partitions {
		entries[i] = s.entries[table.UUID][topicID][p]
	}
	return entries
}

// FilledFromAnother reports whether the table has been filled, but never from the topic with this id.
func (s *State) FilledFromAnother(table Table, topicID string) bool {
	return len(s.entries[table.UUID]) > 0 && s.entries[table.UUID][topicID] == nil
}

// ReadTables reads the tables alone, by name: the given ones, or else all.
func (db *DB) ReadTables(ctx context.Context, names ...string) (map[string]Table, error) {
	wanted := "database = " + Literal(db.Database)
	if len(names) > 0 {
		var literals []string
		for _, name := range names {
			literals = append(literals, Literal(name))
		}
		wanted += " AND name IN (" + strings.Join(literals, ", ") + ")"
	}
	var tables []struct {
		Name    string `ch:"name"`
		UUID    string `ch:"id"`
		Comment string `ch:"comment"`
	}
	// An Overlay database, such as the default one of clickhouse local, shows its tables' UUIDs only in their paths.
	const id = "if(notEmpty(uuid), toString(uuid), substring(data_paths[1], -37, 36))"
	if err := db.Select(ctx, &tables, "SELECT name, "+id+" AS id, comment FROM system.tables WHERE "+wanted); err != nil {
		return nil, db.Explain(err)
	}
	byName := map[string]Table{}
	for _, row := range tables {
		t := Table{Name: row.Name, UUID: row.UUID}
		if json.Unmarshal([]byte(row.Comment), &t.Stamp) != nil {
			t.Stamp = Stamp{}
		}
		byName[t.Name] = t
	}
	return byName, nil
}

// ReadState reads a database that does not exist as an empty one.
func (db *DB) ReadState(ctx context.Context) (*State, error) {
	tables, err := db.ReadTables(ctx)
	if err != nil {
		return nil, err
	}
	state := &State{Tables: tables, entries: map[string]map[string]map[int32]Entry{}}
	var lines []struct {
		Table     string `ch:"t"`
		Topic     string `ch:"id"`
		Partition int32  `ch:"partition"`
		Position  int64  `ch:"p"`
		Mark      int64  `ch:"m"`
		Gap       int64  `ch:"g"`
		Passed    int64  `ch:"v"`
		Needs     int64  `ch:"n"`
	}
	order := "argMax(passed, position) AS v, argMax(needs, position) AS n"
	if tables[Ledger].Format < LedgerFormat { // the consumer has yet to migrate it
		order = "toInt64(0) AS v, toInt64(0) AS n"
	}
	err = db.Select(ctx, &lines, `SELECT toString(table_uuid) AS t, toString(topic_id) AS id, partition,
		toInt64(max(position)) AS p, toUnixTimestamp64Micro(argMax(mark, position)) AS m, argMax(gap, position) AS g, `+order+`
		FROM `+db.Name(Ledger)+` GROUP BY table_uuid, topic_id, partition`)
	if err != nil && !isMissing(err) {
		return nil, fmt.Errorf("read %s: %w", Ledger, db.Explain(err))
	}
	for _, l := range lines {
		if state.entries[l.Table] == nil {
			state.entries[l.Table] = map[string]map[int32]Entry{}
		}
		if state.entries[l.Table][l.Topic] == nil {
			state.entries[l.Table][l.Topic] = map[int32]Entry{}
		}
		state.entries[l.Table][l.Topic][l.Partition] = Entry{
			Position: l.Position, Mark: event.Time(l.Mark), Passed: event.Sequence(l.Passed), Needs: event.Sequence(l.Needs), Gap: event.Gap(l.Gap),
		}
	}
	return state, nil
}

// Foreign says why the table, if it exists, is not this release's to fill from the topic.
func (t Table) Foreign(topic string) error {
	switch {
	case t.Name == "":
		return nil
	case t.Format == 0:
		return fmt.Errorf("ClickHouse table %s was not made by Treeline, or has lost its comment; drop or rename it, or name another database in clickhouse.url", t.Name)
	case t.Format != Format:
		return fmt.Errorf("ClickHouse table %s has format %d, from a later release of Treeline; run that release", t.Name, t.Format)
	}
	return t.OtherTopic(topic)
}

// OtherTopic fails if a consumer made the table for a topic of another name, as another pipeline's does.
func (t Table) OtherTopic(topic string) error {
	if t.Topic == "" || t.Topic == topic {
		return nil
	}
	return service.Fatal(fmt.Errorf("ClickHouse table %s is filled from topic %s, not %s; name another database in clickhouse.url, or drop or rename the table if nothing fills it any more", t.Name, t.Topic, topic))
}
