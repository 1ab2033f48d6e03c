package control

import (
	"context"
	"strings"

	"github.com/jackc/pglogrepl"

	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/postgres"
	"treeline/pkg/tracking"
)

// Position says how much of the WAL is on the topics. It commits together with the events.
type Position struct {
	// System is the source's system identifier and database oid.
	System string `json:"system"`
	// Started is when the server that the producer reads had started, or 0 if a release wrote the record that did not say.
	Started     int64  `json:"started"`
	Publication uint32 `json:"publication"`
	// End is where the last whole transaction ended, or 0 before there is a slot. The slot is
	// never confirmed past the stored End: PostgreSQL could recycle WAL that Kafka never got.
	End pglogrepl.LSN `json:"end"`
	// Commit and CommitTime identify the last transaction that was begun. It is whole if Commit is before End.
	Commit     pglogrepl.LSN `json:"commit"`
	CommitTime event.Time    `json:"commit_time"`
	// Sent counts that transaction's changes which have been dealt with.
	Sent    int64         `json:"sent"`
	Version event.Version `json:"version"`
	// AsOf is the source time of the last probe that has come back, or 0.
	AsOf event.Time `json:"as_of"`
	// Witness is the message of a probe that was sent after the last reading of rows, until the stream has met it.
	// A server whose WAL lacks it has lost commits that the reading may have shown.
	Witness string `json:"witness"`
	// Gap records a gap that only the stream could show.
	Gap string `json:"gap"`
}

// IsFrom reports whether the position was written for this database on this very server, since its last start.
func (p *Position) IsFrom(server *postgres.Server) bool {
	if p.Started == 0 {
		return p.System == server.System && server.OwnsSlot() && server.Slot.Active
	}
	return p.System == server.System && p.Started == server.Started
}

// Checkpoint is the producer's whole state.
type Checkpoint struct {
	// Position is nil before the first start.
	Position *Position
	// Tables includes those that have left the configuration.
	Tables map[string]*tracking.Table
}

const (
	positionKey = "position"
	tablePrefix = "table/"
)

var (
	positions = newCodec[Position]("position")
	tables    = newCodec[tracking.Table]("table")
)

// FetchCheckpoint reads the last committed checkpoint once.
func FetchCheckpoint(ctx context.Context, c *config.Config, cluster *kafka.Cluster) (*Checkpoint, error) {
	records := cluster.Map(c.CheckpointTopic())
	defer records.Close()
	return ReadCheckpoint(ctx, records)
}

// ReadCheckpoint reads the last committed checkpoint from a map of its topic, for a caller that reads it again and again.
func ReadCheckpoint(ctx context.Context, m *kafka.Map) (*Checkpoint, error) {
	if err := m.Sync(ctx); err != nil {
		return nil, err
	}
	c := &Checkpoint{Tables: map[string]*tracking.Table{}}
	for key, value := range m.Values {
		var err error
		if name, isTable := strings.CutPrefix(key, tablePrefix); isTable {
			c.Tables[name], err = tables.decode(key, value)
		} else if key == positionKey {
			c.Position, err = positions.decode(key, value)
		}
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// PositionIn returns the position alone, from a map of the checkpoint's topic. It is nil before the first start.
func PositionIn(m *kafka.Map) (*Position, error) {
	if value, stored := m.Values[positionKey]; stored {
		return positions.decode(positionKey, value)
	}
	return nil, nil
}

// PositionRecord returns the key and value that store p.
func PositionRecord(p *Position) (key, value []byte, err error) {
	value, err = positions.encode(p)
	return []byte(positionKey), value, err
}

// TableRecord returns the key and value that store t.
func TableRecord(t *tracking.Table) (key, value []byte, err error) {
	value, err = tables.encode(t)
	return []byte(tablePrefix + t.Name), value, err
}
