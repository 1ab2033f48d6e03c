package warehouse

import (
	"context"
	"fmt"

	"github.com/ClickHouse/ch-go/proto"
)

// Owner says whose rows a table holds.
type Owner struct {
	Table
	// Positions gives, for the id of each topic that the table was filled from, the sum of its partitions' positions.
	Positions map[string]int64
	// Heartbeats gives, for the id of each of those topics that rests, the sequence of the last heartbeat that vouched for it.
	Heartbeats map[string]int64
	// Source is the database that the last rows came from. It is "" after a teardown, and for rows that a ledger of format 1 recorded.
	Source string
}

// FilledFromAnother reports whether the table has been filled, but never from the topic with this id.
func (o Owner) FilledFromAnother(topicID string) bool {
	_, known := o.Positions[topicID]
	return len(o.Positions) > 0 && !known
}

// ReadOwners returns the owner of every table that a consumer made, by name, over all shards.
func (db *DB) ReadOwners(ctx context.Context) (map[string]Owner, error) {
	shards, err := db.Shards(ctx)
	if err != nil {
		return nil, err
	}
	owners := map[string]Owner{}
	for _, shard := range shards {
		if err := shard.addOwners(ctx, owners); err != nil {
			return nil, err
		}
	}
	return owners, nil
}

func (db *DB) addOwners(ctx context.Context, owners map[string]Owner) error {
	tables, err := db.ReadTables(ctx)
	if err != nil {
		return err
	}
	names := map[string]string{}
	for name, t := range tables {
		if t.Topic != "" {
			names[t.UUID] = name
			if _, known := owners[name]; !known {
				owners[name] = Owner{Table: t, Positions: map[string]int64{}, Heartbeats: map[string]int64{}}
			}
		}
	}
	source := "argMax(source, position)"
	if tables[Ledger].Format < LedgerFormat {
		source = "''"
	}
	var lines []struct {
		Table    string `ch:"t"`
		Topic    string `ch:"id"`
		Position int64  `ch:"p"`
		Source   string `ch:"s"`
	}
	err = db.Select(ctx, &lines, "SELECT toString(table_uuid) AS t, toString(topic_id) AS id, toInt64(max(position)) AS p, "+source+" AS s FROM "+
		db.Name(Ledger)+" GROUP BY table_uuid, topic_id, partition ORDER BY max(mark)")
	if err != nil && !IsMissing(err) {
		return fmt.Errorf("read %s: %w", Ledger, db.Explain(err))
	}
	for _, l := range lines {
		if owner, exists := owners[names[l.Table]]; exists {
			owner.Positions[l.Topic] += l.Position
			owner.Source = l.Source
			owners[owner.Name] = owner
		}
	}
	return db.addHeartbeats(ctx, owners)
}

// addHeartbeats shows a pipeline at work whose tables all rest. The table of heartbeats counts as one that the checkpoint topic fills.
func (db *DB) addHeartbeats(ctx context.Context, owners map[string]Owner) error {
	lines, err := db.readHeartbeats(ctx)
	if err != nil || len(lines) == 0 {
		return err
	}
	if _, known := owners[Heartbeats]; !known {
		owners[Heartbeats] = Owner{Positions: map[string]int64{}}
	}
	positions, latest := owners[Heartbeats].Positions, map[string]int64{}
	for _, line := range lines {
		positions[line.Checkpoint] = max(positions[line.Checkpoint], line.Position)
		for topicID := range line.Marks {
			latest[topicID] = max(latest[topicID], line.Sequence)
		}
	}
	for _, owner := range owners {
		for topicID := range owner.Positions {
			if sequence := latest[topicID]; sequence > owner.Heartbeats[topicID] {
				owner.Heartbeats[topicID] = sequence
			}
		}
	}
	return nil
}

// IsMissing reports whether a statement failed because its table or database does not exist.
func IsMissing(err error) bool {
	return Code(err) == proto.ErrUnknownTable || Code(err) == proto.ErrUnknownDatabase
}

// Disown lets any pipeline of this name take over the tables that were filled from the source.
func (db *DB) Disown(ctx context.Context, source string) error {
	shards, err := db.Shards(ctx)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		tables, err := shard.ReadTables(ctx)
		if err == nil && tables[Ledger].Format >= LedgerFormat {
			err = shard.Explain(shard.Exec(ctx, "ALTER TABLE "+shard.Name(Ledger)+" UPDATE source = '' WHERE source = "+Literal(source)+" AND startsWith(topic, "+Literal(db.config.Name+".")+")"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
