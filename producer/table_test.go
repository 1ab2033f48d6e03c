package producer

import (
	"testing"

	"treeline/pkg/event"
	"treeline/pkg/tracking"
)

func TestPromise(t *testing.T) {
	const now = 100
	for name, c := range map[string]struct {
		state   tracking.Table
		governs bool
		want    event.Time
	}{
		"whole":                     {want: now},
		"loading":                   {state: tracking.Table{Load: tracking.Load{Wanted: true}}},
		"held up":                   {state: tracking.Table{Problem: "no key"}},
		"in a snapshot":             {state: tracking.Table{Load: tracking.Load{Wanted: true, Optional: true}}, want: now},
		"ahead of the stream":       {state: tracking.Table{Ahead: 5}},
		"a row set aside":           {state: tracking.Table{SetAside: 1, SetAsideSince: 40}, want: 40},
		"a row set aside by a load": {state: tracking.Table{SetAside: 1}, want: event.LongAgo},
		"a revoke may be set aside": {state: tracking.Table{SetAside: 1, SetAsideSince: 40}, governs: true},
	} {
		if got := (&table{Table: &c.state, role: role{governs: c.governs}}).promise(now); got != c.want {
			t.Errorf("%s: the mark vouches for %d, want %d", name, got, c.want)
		}
	}
}
