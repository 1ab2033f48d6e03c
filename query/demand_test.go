package query

import (
	"testing"
	"time"

	"treeline/pkg/event"
)

func TestMarksFromTheFuture(t *testing.T) {
	second := func(n int) time.Time { return time.Unix(1e9+int64(n), 0) }
	const hour = 3600
	// The ledger is read once a second, from second 0 on. The request begins at second 4.
	none, bounded := demand{began: second(4)}, demand{began: second(4), oldest: second(1)}
	own := func(at int) demand { return demand{began: second(4), minAsOf: second(at)} }
	for _, c := range []struct {
		name   string
		marks  []int
		demand demand
		passes bool
		asOf   event.Time
	}{
		{"clocks in step", []int{0, 1, 2, 3, 4}, own(4), true, event.At(second(4))},
		{"stopped", []int{0, 0, 0, 0, 0}, bounded, false, event.At(second(0))},
		{"a step, and no demand", []int{hour, hour, hour, hour, hour}, none, true, event.LongAgo},
		{"a step, and a bound", []int{hour, hour, hour, hour, hour}, bounded, false, event.LongAgo},
		{"a step during the request", []int{0, 1, 2, 3, 3, hour, hour}, own(4), false, event.At(second(3))},
		{"a step whose time has come", []int{3, 3, 3, 3, 3}, bounded, false, event.LongAgo},
		{"a step, and back", []int{0, hour, hour, 3, 4}, own(4), true, event.At(second(4))},
		{"steadily ahead, and a bound", []int{hour, hour + 1, hour + 2, hour + 3, hour + 4}, bounded, true, event.At(second(hour + 3))},
		{"steadily ahead, and stopped", []int{hour, hour + 1, hour + 2, hour + 2, hour + 2}, bounded, false, event.At(second(hour + 1))},
		{"steadily ahead, one mark on", []int{hour, hour, hour, hour + 4, hour + 4, hour + 5}, own(hour + 4), false, event.At(second(hour + 4))},
		{"steadily ahead, two marks on", []int{hour, hour, hour, hour, hour + 4, hour + 5, hour + 6}, own(hour + 4), true, event.At(second(hour + 5))},
	} {
		var h markHistory
		for i, mark := range c.marks {
			h = h.saw(event.At(second(mark)), second(i), second(i))
		}
		if err := c.demand.check("t", h, h.lastSeen); (err == nil) != c.passes || h.asOf() != c.asOf {
			t.Errorf("%s: as of %d, want %d; %v", c.name, h.asOf(), c.asOf, err)
		}
	}
}
