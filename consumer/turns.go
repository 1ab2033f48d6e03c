package consumer

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"treeline/pkg/kafka"
)

// turns bounds how many of the tables that may rest have a feed open, so that memory does not grow with their number.
type turns struct {
	free          *semaphore.Weighted
	held, waiting atomic.Int32
}

func newTurns() *turns { return &turns{free: semaphore.NewWeighted(kafka.MaxTableFeeds)} }

// take waits behind those who asked before.
func (t *turns) take(ctx context.Context) error {
	t.waiting.Add(1)
	defer t.waiting.Add(-1)
	if err := t.free.Acquire(ctx, 1); err != nil {
		return err
	}
	t.held.Add(1)
	return nil
}

// tryTake takes a turn only if one is free.
func (t *turns) tryTake() bool {
	taken := t.free.TryAcquire(1)
	if taken {
		t.held.Add(1)
	}
	return taken
}

func (t *turns) give() {
	t.held.Add(-1)
	t.free.Release(1)
}

// wanted reports whether a table is waiting.
func (t *turns) wanted() bool { return t.waiting.Load() > 0 && t.held.Load() == kafka.MaxTableFeeds }
