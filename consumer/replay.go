package consumer

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/warehouse"
)

// A replay fills a twin table from the start of the topic, and never reads past the table that serves.
// The two change places at the very same offsets, so users' materialized views miss nothing and see nothing twice.

// replayRequests spares each sink the decoding of the whole board.
type replayRequests struct {
	board    *control.Board
	mu       sync.Mutex
	read     time.Time
	requests map[string]control.Request
	reports  map[control.Subject]control.Report
}

// asked returns the time of the target's last request, or 0 if that was refused.
func (r *replayRequests) asked(ctx context.Context, target string) (_ event.RequestID, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.read) > time.Second/2 {
		if r.requests, r.reports, err = r.board.Glance(ctx); err != nil {
			return 0, err
		}
		r.read = time.Now()
	}
	if at := r.requests[control.ReplayOf(target)].At; event.Time(at) > r.reports[control.Subject{Stage: control.Replay, Target: target}].AsOf {
		return at, nil
	}
	return 0, nil
}

// replayState is a serving sink's part in a replay.
type replayState struct {
	replay      *replay
	replayAsked event.RequestID
	// refusal is of the request whose time is in its AsOf.
	refusal        *control.Report
	replayAfter    time.Time
	replayFailures int
}

// replay is a twin at work.
type replay struct {
	twin *sink
	// lead is where the serving table stands. While the twin chases it, it is all that the two share.
	lead atomic.Pointer[[]warehouse.Entry]
	stop context.CancelFunc
	// chased is closed when a chase has ended. err is then nil if the twin has come up to the lead.
	chased chan struct{}
	err    error
}

// outdated reports whether a table is due a replay: one was asked for, or the shards have changed.
func (s *sink) outdated(t warehouse.Table) bool {
	return t.Replay < s.replayAsked || t.Shard != s.db.Place()
}

// resumable reports whether a twin from before is still wanted.
func (s *sink) resumable(twin, live warehouse.Table) bool {
	return s.outdated(live) && !s.outdated(twin) && twin.Topic == live.Topic && twin.Epoch == live.Epoch && twin.Revision == live.Revision
}

// tendReplay starts, ends or abandons a replay. It runs between the serving table's batches.
func (s *sink) tendReplay(ctx context.Context) (err error) {
	if s.replayAsked, err = s.replays.asked(ctx, s.target.Name); err != nil {
		return err
	}
	if s.replay != nil && !s.resumable(s.replay.twin.table, s.table) {
		if err := s.abandonReplay(ctx); err != nil {
			return err
		}
	}
	if s.replay == nil {
		if s.table.Name != s.target.Table || s.schema == nil || !s.outdated(s.table) || s.refusal != nil && s.refusal.AsOf >= event.Time(s.replayAsked) || time.Now().Before(s.replayAfter) {
			return nil
		}
		return s.stumble(ctx, s.beginReplay(ctx))
	}

	s.replay.lead.Store(new(slices.Clone(s.entries)))
	select {
	case <-s.replay.chased:
		err := s.replay.err
		if err == nil {
			err = s.replay.catchUp(ctx) // the last of the way, while the serving table stands still
		}
		if err != nil {
			return s.stumble(ctx, err)
		}
		return s.finishReplay(ctx)
	default:
		return nil
	}
}

func (s *sink) beginReplay(ctx context.Context) error {
	state, err := s.ledger.read(ctx)
	if err != nil {
		return err
	}
	twin := &sink{shared: s.shared, db: s.db, ledger: s.ledger, target: s.target, topic: s.topic, partitions: s.partitions, claim: s.claim, role: replaying}
	twin.use(s.schema)
	if twin.table = state.Tables[s.twinName()]; s.resumable(twin.table, s.table) {
		twin.entries = state.Entries(twin.table, s.topic.ID, s.partitions)
		s.Log.Info("going on with the replay")
	} else {
		s.Log.Info("replaying the topic into a twin; the table serves meanwhile")
		twin.table = warehouse.Table{Name: s.twinName(), UUID: uuid.NewString(), Stamp: s.table.Stamp}
		twin.table.Replay, twin.table.Shard = max(s.replayAsked, s.table.Replay), s.db.Place()
		if err := s.fence(ctx); err != nil {
			return err
		}
		if err := s.drop(ctx, s.twinName()); err != nil {
			return err
		}
		twin.entries = make([]warehouse.Entry, len(s.partitions))
		if err := twin.create(ctx, s.twinName(), twin.table, nil); err != nil {
			return err
		}
	}
	if err := twin.reconcile(ctx); err != nil {
		return err
	}
	if err := twin.openFeed(ctx); err != nil {
		return err
	}
	s.replay = &replay{twin: twin}
	s.replay.chase(ctx, s.entries)
	return nil
}

// chase lets the twin work beside the serving table.
func (r *replay) chase(ctx context.Context, lead []warehouse.Entry) {
	r.lead.Store(new(slices.Clone(lead)))
	ctx, r.stop = context.WithCancel(ctx)
	r.chased = make(chan struct{})
	go func() {
		r.err = r.catchUp(ctx)
		r.stop()
		close(r.chased)
	}()
}

// catchUp returns once a batch has brought the twin to where the lead stood when that batch began.
func (r *replay) catchUp(ctx context.Context) error {
	for {
		var limits []int64
		for _, e := range *r.lead.Load() {
			limits = append(limits, e.Position)
		}
		if _, err := r.twin.batch(ctx, limits); err != nil {
			return err
		}
		if slices.EqualFunc(r.twin.entries, limits, func(e warehouse.Entry, limit int64) bool { return e.Position >= limit }) {
			return nil
		}
	}
}

// A twin that fails is tried again after replayPause, and given up if ClickHouse refuses it so many times. It may be filling the disk.
const replayPause, replayTries = 3 * time.Second, 10

// stumble keeps a twin's error, if there is one, from stopping the serving table.
func (s *sink) stumble(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	s.closeReplay()
	if warehouse.Code(err) != 0 {
		s.replayFailures++
	}
	if s.replayFailures == replayTries {
		return s.refuseReplay(ctx, control.Report{Text: fmt.Sprintf("the replay was given up, and the table stays as it is: %v", err)})
	}
	s.replayAfter = time.Now().Add(replayPause)
	s.Log.Error("the replay stopped; trying again", "error", err)
	return nil
}

// finishReplay has the two change places, if the twin is as good as the serving table.
func (s *sink) finishReplay(ctx context.Context) error {
	twin := s.replay.twin
	for i, e := range twin.entries {
		if e.Gap != 0 {
			cause := fmt.Sprintf("topic %s, partition %d has lost part of its history, so it cannot be replayed; the table stays as it is", s.topic.Name, s.partitions[i])
			return s.refuseReplay(ctx, control.GapReport(cause, s.target.Name, 0))
		}
		// A mark that the twin has not met shows that compaction is ahead of the serving table, or that a load is under way.
		if e.Mark == 0 || e.Mark < s.entries[i].Mark || e.Position != s.entries[i].Position {
			s.replay.chase(ctx, s.entries)
			return nil
		}
	}
	s.closeReplay()
	if err := twin.fence(ctx); err != nil {
		return err
	}
	s.Log.Info("the replayed table has caught up, and takes the old one's place")
	s.table, s.entries, s.replayFailures = twin.table, twin.entries, 0
	s.table.Name = s.target.Table
	return s.replace(ctx, s.twinName())
}

func (s *sink) refuseReplay(ctx context.Context, r control.Report) error {
	r.AsOf = event.Time(s.replayAsked)
	s.refusal, s.replayFailures = &r, 0
	s.Log.Error("replay refused", "error", r.Text)
	if err := s.abandonReplay(ctx); err != nil || s.replayAsked == 0 {
		return err
	}
	return s.Board.Report(ctx, control.Subject{Stage: control.Replay, Target: s.target.Name}, r)
}

func (s *sink) abandonReplay(ctx context.Context) error {
	s.closeReplay()
	if err := s.fence(ctx); err != nil {
		return err
	}
	return s.drop(ctx, s.twinName())
}

// closeReplay leaves the twin for whoever comes next.
func (s *sink) closeReplay() {
	if s.replay == nil {
		return
	}
	s.replay.stop()
	<-s.replay.chased
	s.replay.twin.feed.Close()
	s.replay = nil
}
