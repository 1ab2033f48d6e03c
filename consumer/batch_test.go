package consumer

import (
	"testing"
	"time"

	"treeline/pkg/event"
	"treeline/pkg/warehouse"
)

func TestWhenABatchEnds(t *testing.T) {
	now := time.Unix(100, 0)
	for name, c := range map[string]struct {
		batch
		age                        time.Duration
		marked, idle, behind, ends bool
	}{
		"records keep coming":       {},
		"the topic falls idle":      {idle: true, ends: true},
		"it is old":                 {age: 2 * time.Second, ends: true},
		"a backlog pauses":          {batch: batch{bytes: busyBytes}, idle: true},
		"a backlog ends in a mark":  {batch: batch{bytes: busyBytes}, idle: true, marked: true, ends: true},
		"a move waits for it":       {batch: batch{bytes: busyBytes, moves: true}, idle: true, ends: true},
		"the broker has more":       {age: 2 * time.Second, idle: true, behind: true},
		"the broker takes too long": {age: 5 * time.Second, behind: true, ends: true},
		"it is full":                {batch: batch{full: true}, behind: true, ends: true},
	} {
		c.began, c.before, c.entries = now.Add(-c.age), []warehouse.Entry{{}}, []warehouse.Entry{{}}
		if c.marked {
			c.entries[0].Mark = 5
		}
		if got := c.isRipe(now, c.idle, c.behind); got != c.ends {
			t.Errorf("%s: the batch ends: %t, want %t", name, got, c.ends)
		}
	}
}

func TestANewEpochWaitsForEveryPartition(t *testing.T) {
	revised, rebuilt := &decoder{Schema: &event.Schema{Epoch: 1, Revision: 2}}, &decoder{Schema: &event.Schema{Epoch: 3, Revision: 3}}
	for _, c := range []struct {
		ahead []*decoder
		want  event.Revision
	}{{[]*decoder{nil, nil}, 0}, {[]*decoder{revised, nil}, 2}, {[]*decoder{rebuilt, nil}, 0}, {[]*decoder{rebuilt, revised}, 2}, {[]*decoder{rebuilt, rebuilt}, 3}} {
		var got event.Revision
		if met := (&batch{ahead: c.ahead}).met(1); met != nil {
			got = met.Revision
		}
		if got != c.want {
			t.Errorf("at %v the table changes to revision %d, want %d", c.ahead, got, c.want)
		}
	}
}
