package consumer

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"treeline/pkg/service"
	"treeline/pkg/warehouse"
)

// lookout reads ClickHouse for all tables that are asleep, so that they notice being dropped or restored from a backup.
type lookout struct {
	shards []*shardLookout
	// round is raised each second.
	round signal
}

type shardLookout struct {
	ledger *ledger
	wanted atomic.Bool

	mu    sync.Mutex
	state *warehouse.State
	// began is when the reading of state began.
	began time.Time
}

// lookoutRest is how many times as long as a reading took the lookout leaves ClickHouse alone, within maxLookoutRest.
const lookoutRest, maxLookoutRest = 200, 30 * time.Second

func newLookout(ledgers []*ledger) *lookout {
	l := new(lookout)
	for _, ledger := range ledgers {
		l.shards = append(l.shards, &shardLookout{ledger: ledger})
	}
	return l
}

func (l *lookout) run(ctx context.Context) error {
	var reading sync.WaitGroup
	defer reading.Wait()
	for _, s := range l.shards {
		reading.Go(func() { s.run(ctx) })
	}
	for service.Sleep(ctx, time.Second) == nil {
		l.round.raise()
	}
	return nil
}

func (s *shardLookout) run(ctx context.Context) {
	for rest := time.Second; service.Sleep(ctx, rest) == nil; {
		rest = time.Second
		if !s.wanted.Swap(false) {
			continue
		}
		began := time.Now()
		state, err := s.ledger.db.ReadState(ctx, warehouse.Scope{})
		if err != nil {
			continue // the relay of the heartbeats meets the same fault, and logs it
		}
		s.mu.Lock()
		s.state, s.began = state, began
		s.mu.Unlock()
		rest = min(max(rest, lookoutRest*time.Since(began)), maxLookoutRest)
	}
}

// await returns at the next round, or when woken is closed. It returns a reading of the shard, if one has begun since the given time.
func (l *lookout) await(ctx context.Context, shard int, since time.Time, woken <-chan struct{}) (*warehouse.State, error) {
	s := l.shards[shard]
	s.wanted.Store(true)
	select {
	case <-l.round.next():
	case <-woken:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.began.Before(since) {
		return nil, nil
	}
	return s.state, nil
}
