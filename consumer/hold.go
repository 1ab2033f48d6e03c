package consumer

import (
	"context"
	"math"
	"time"

	"treeline/pkg/event"
	"treeline/pkg/service"
	"treeline/pkg/warehouse"
)

// Tables arrive independently, so a row could reach a view before the revoke that preceded it had reached the view's rule.
// A view therefore takes a row only once the rule's tables have passed the mark that the row needs, on every shard.

// mustHold reports whether a row has to wait. A twin never reads past the table that serves.
func (s *sink) mustHold(e *event.Event) bool {
	return e.Needs > s.rulePassed && len(s.target.RuleTables) > 0 && s.role == serving
}

// awaitRule gives the rule's tables up to a second to get further, and reports whether they did.
func (s *sink) awaitRule(ctx context.Context) (advanced bool, err error) {
	for began, pause := time.Now(), writeWindow/4; time.Since(began) < time.Second; pause += pause / 2 {
		passed, err := s.leastPassed(ctx, s.target.RuleTables)
		if err != nil {
			return false, err
		}
		if passed > s.rulePassed {
			s.rulePassed = passed
			return true, nil
		}
		if err := service.Sleep(ctx, pause); err != nil {
			return false, err
		}
	}
	return false, nil
}

// leastPassed returns the last mark that all the tables have passed.
func (c shared) leastPassed(ctx context.Context, tables []string) (event.Sequence, error) {
	var shards []warehouse.Shard
	var states []*warehouse.State
	for _, l := range c.ledgers {
		state, err := l.read(ctx)
		if err != nil {
			return 0, err
		}
		shards, states = append(shards, l.db), append(states, state)
	}
	least := event.Sequence(math.MaxInt64)
	for _, name := range tables {
		least = min(least, warehouse.ProgressOf(name, shards, states).Passed)
	}
	return least, nil
}
