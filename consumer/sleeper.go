package consumer

import (
	"context"
	"slices"
	"time"

	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/progress"
	"treeline/pkg/warehouse"
)

// sleeper decides when a table needs a feed. One that rests has none, and costs neither Kafka nor ClickHouse anything.
//
// A table that may rest is awake only while it holds one of the process's turns. A wrong decision here can delay rows, but not lose them.
type sleeper struct {
	*assignment
	awake bool
	// since is when it last woke, fell asleep or changed its table, and busy when a batch last had records.
	since, busy time.Time
	// drained says that it has been seen to have read the whole topic since it fell asleep. drainedAt is the topic's rest at that time, if it had one.
	drained   bool
	drainedAt progress.Rest
}

const (
	// linger spares a table that is written every few seconds a new connection each time.
	linger = 10 * time.Second
	// maxTurn is for a table with a backlog while others wait.
	maxTurn = 10 * time.Second
)

func (s *sleeper) isAwake() bool { return s.awake || !s.target.MayRest }

// turnIsOver follows a batch.
func (s *sleeper) turnIsOver(in *inserter, b *batch) bool {
	if !b.isEmpty() {
		s.busy = time.Now()
	}
	if !s.awake {
		return false
	}
	feed := in.collector.feed
	atEnd := !b.full && !feed.Behind() && !slices.ContainsFunc(feed.Queues, func(q *kafka.Queue) bool { return q.Next < q.End })
	if s.turns.wanted() {
		return atEnd || time.Since(s.since) > maxTurn
	}
	news := s.heartbeats.of(s.topic)
	return news.rests && b.isEmpty() && (time.Since(s.busy) > linger || news.rest.Whole && !hasPassed(in.entries, news.rest))
}

func (s *sleeper) endTurn(in *inserter) {
	in.collector.close()
	if s.awake {
		s.turns.give()
	}
	s.awake, s.since = false, time.Now()
}

// hasPassed reports whether the heartbeats vouch for a table with these entries.
func hasPassed(entries []warehouse.Entry, rest progress.Rest) bool {
	return rest.Whole && !slices.ContainsFunc(entries, func(e warehouse.Entry) bool { return e.Passed < rest.Mark || e.Gap != 0 })
}

// doze wakes the table if its topic has records for it, and otherwise waits for up to a second.
// If the table has read all of a topic that rests, it returns the heartbeat's time.
func (s *sleeper) doze(ctx context.Context, in *inserter) (event.Time, error) {
	if err := s.heartbeats.await(ctx); err != nil {
		return 0, err
	}
	news := s.heartbeats.of(s.topic)
	if !news.rests && s.turns.tryTake() {
		return 0, s.wake(ctx)
	}
	if unread, err := s.hasUnread(ctx, in, news); err != nil {
		return 0, err
	} else if unread {
		return 0, s.wakeInTurn(ctx)
	}
	// A rest commits later than its mark, so a table that has read the whole topic has read that mark.
	sound := in.table.Schema != nil && firstGap(in.entries) < 0
	if news.rest.Whole && sound && !hasPassed(in.entries, news.rest) {
		err := in.passMark(ctx, news.rest.Mark)
		s.since = time.Now()
		return 0, err
	}

	state, err := s.lookout.await(ctx, s.db.Index, s.since, news.changed)
	if err == nil && state != nil && in.table.Exists() {
		err = in.compare(state, in.entries)
	}
	return news.asOf, err
}

// hasUnread asks Kafka only if the heartbeats leave a doubt. It fails for a topic that has been replaced.
func (s *sleeper) hasUnread(ctx context.Context, in *inserter, news topicNews) (bool, error) {
	if news.rests && (hasPassed(in.entries, news.rest) || s.drained && news.rest == s.drainedAt) {
		return false, nil
	}
	if !news.rests && !news.producing && s.drained {
		return false, nil
	}
	if err := s.Kafka.Unchanged(ctx, s.topic); err != nil {
		return false, err
	}
	ends, err := s.Kafka.CommittedEnds(ctx, s.topic)
	if err != nil {
		return false, err
	}
	for i, p := range s.partitions {
		if in.entries[i].Position != ends[p] {
			return true, nil
		}
	}
	s.drained, s.drainedAt = true, news.rest
	return false, nil
}

func (s *sleeper) wakeInTurn(ctx context.Context) error {
	if err := s.turns.take(ctx); err != nil {
		return err
	}
	return s.wake(ctx)
}

// wake follows the taking of a turn.
func (s *sleeper) wake(ctx context.Context) error {
	s.awake, s.drained = true, false
	s.since, s.busy = time.Now(), time.Now()
	return s.Kafka.Unchanged(ctx, s.topic)
}
