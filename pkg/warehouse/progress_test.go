package warehouse

import (
	"testing"

	"treeline/pkg/event"
)

func TestProgressOfATableThatRests(t *testing.T) {
	heartbeats := []heartbeatLine{
		{AsOf: 900, Sequence: 90, Marks: map[string]int64{"topic": 50}},
		{AsOf: 400, Sequence: 40, Marks: map[string]int64{"topic": 20}}, // its previous rest
	}
	for name, c := range map[string]struct {
		entry, backfill Entry
		want            event.Time
	}{
		"it has its last mark":              {entry: Entry{Mark: 500, Passed: 50}, want: 900},
		"it has only the mark before":       {entry: Entry{Mark: 200, Passed: 20}, want: 400},
		"it is further behind":              {entry: Entry{Mark: 100, Passed: 10}, want: 100},
		"it has never been whole":           {},
		"it has a gap":                      {entry: Entry{Mark: 500, Passed: 50, Gap: event.Lost}, want: 500},
		"it has passed the heartbeat":       {entry: Entry{Mark: 950, Passed: 95}, want: 950},
		"materialized views are behind":     {entry: Entry{Mark: 500, Passed: 50}, backfill: Entry{Position: 3, Mark: 100, Passed: 10}, want: 100},
		"materialized views have caught up": {entry: Entry{Mark: 500, Passed: 50}, backfill: Entry{Position: Backfilled}, want: 900},
	} {
		state := &State{Tables: map[string]Table{"t": {Name: "t", UUID: "uuid"}}, entries: map[string]map[string]map[int32]Entry{}}
		state.add("uuid", "topic", 0, c.entry)
		if c.backfill.Position != 0 {
			state.add(BackfillID("uuid"), "topic", 0, c.backfill)
		}
		state.vouch(heartbeats)
		if got := ProgressOf("t", []Shard{{Count: 1}}, []*State{state}).Mark; got != c.want {
			t.Errorf("%s: it is as of %d, want %d", name, got, c.want)
		}
	}
}
