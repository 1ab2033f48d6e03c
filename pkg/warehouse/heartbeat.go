package warehouse

import (
	"context"
	"fmt"

	"treeline/pkg/event"
	"treeline/pkg/progress"
)

// Heartbeats is the table into which a consumer copies the producer's last heartbeat, and for each topic the last one of its previous rest.
// Its lines say nothing of ClickHouse, so they stay true whatever becomes of the tables. A reader compares them with the ledger.
const Heartbeats = "treeline_heartbeat"

// HeartbeatsFormat is the version of that table's layout.
const HeartbeatsFormat = 1

// heartbeatLine is a line of that table.
type heartbeatLine struct {
	// Checkpoint is the id of the topic that it was read from, and Position the offset up to which that had been read.
	Checkpoint string           `ch:"id"`
	Position   int64            `ch:"p"`
	AsOf       int64            `ch:"m"`
	Sequence   int64            `ch:"passed"`
	Marks      map[string]int64 `ch:"marks"`
}

func (db *DB) readHeartbeats(ctx context.Context) (lines []heartbeatLine, err error) {
	err = db.Select(ctx, &lines, "SELECT toString(topic_id) AS id, position AS p, toUnixTimestamp64Micro(mark) AS m, passed, resting::Map(String, Int64) AS marks FROM "+db.Name(Heartbeats)+" FINAL")
	if err != nil && !IsMissing(err) {
		return nil, fmt.Errorf("read %s: %w", Heartbeats, db.Explain(err))
	}
	return lines, nil
}

// vouch gives the ledger's entries the marks of the heartbeats that cover them.
func (s *State) vouch(lines []heartbeatLine) {
	byTopic := map[string][]progress.Voucher{}
	for _, line := range lines {
		v := progress.Voucher{Heartbeat: progress.Heartbeat{Sequence: event.Sequence(line.Sequence), AsOf: event.Time(line.AsOf)}, Marks: map[string]event.Sequence{}}
		for topicID, mark := range line.Marks {
			v.Marks[topicID] = event.Sequence(mark)
			byTopic[topicID] = append(byTopic[topicID], v)
		}
	}
	for _, topics := range s.entries {
		for topicID, entries := range topics {
			for p, e := range entries {
				for _, v := range byTopic[topicID] {
					if e.Gap == 0 && v.Covers(topicID, e.Passed) && v.Sequence > entries[p].Passed {
						entries[p] = Entry{Position: e.Position, Mark: v.AsOf, Passed: v.Sequence}
					}
				}
			}
		}
	}
}
