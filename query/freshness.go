package query

import (
	"context"
	"math"
	"sync"
	"time"

	"connectrpc.com/connect"

	"treeline/pkg/event"
	"treeline/pkg/service"
	"treeline/pkg/warehouse"
)

// state is what a request knows of the tables that it reads, from before it reads them.
type state struct {
	tables map[string]warehouse.Progress
	// asOf is the oldest of their marks.
	asOf time.Time
}

// progressCache shares a reading of the ledger among requests. An old one only understates asOf.
type progressCache struct {
	db   *warehouse.DB
	mu   sync.Mutex
	last *reading
}

type reading struct {
	began  time.Time
	done   chan struct{}
	tables map[string]warehouse.Progress
	err    error
}

const (
	// A reading serves for cacheFor, unless a request waits for a later one.
	cacheFor  = 50 * time.Millisecond
	pollEvery = 25 * time.Millisecond
)

func (c *progressCache) read(ctx context.Context, maxAge time.Duration) (map[string]warehouse.Progress, error) {
	c.mu.Lock()
	if c.last == nil || time.Since(c.last.began) > maxAge && c.last.finished() {
		r := &reading{began: time.Now(), done: make(chan struct{})}
		c.last = r
		go func() { // on its own, since the request that began it may leave before the others
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			r.tables, r.err = c.db.ReadProgress(ctx)
			close(r.done)
		}()
	}
	r := c.last
	c.mu.Unlock()
	select {
	case <-r.done:
		return r.tables, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *reading) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// requiredTime returns the source time that the answer has to reach; zero if any will do.
func requiredTime(r request, now time.Time) (required time.Time, err error) {
	if at := r.GetMinAsOf(); at != nil {
		if required = at.AsTime(); !at.IsValid() {
			return required, invalid("minAsOf is not a time; give one between the years 1 and 9999")
		}
	}
	if d := r.GetMaxStaleness(); d != nil {
		if !d.IsValid() || d.AsDuration() < 0 {
			return required, invalid("maxStaleness is negative; give a duration such as 5s")
		}
		if oldest := now.Add(-d.AsDuration()); oldest.After(required) {
			required = oldest
		}
	}
	return required, nil
}

// await returns once the tables are whole up to the required time. It does not wait for one that is loading.
func (c *progressCache) await(ctx context.Context, names []string, required time.Time, patience time.Duration) (*state, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var stale error
	for maxAge := cacheFor; ; maxAge = 0 {
		all, err := c.read(ctx, maxAge)
		if stale != nil && ctx.Err() != nil {
			return nil, stale
		} else if err != nil {
			return nil, err
		}
		s, last, mark := &state{tables: map[string]warehouse.Progress{}}, "", event.Version(math.MaxInt64)
		for _, name := range names {
			if s.tables[name] = all[name]; all[name].Mark < mark {
				last, mark = name, all[name].Mark
			}
		}
		s.asOf = time.UnixMicro(int64(mark))
		switch {
		case mark != 0 && !s.asOf.Before(required):
			return s, nil
		case maxAge != 0: // the reading may be what is old
		case mark == 0:
			return nil, refuse(connect.CodeUnavailable, "%s is still loading; try again when `treeline wait` has returned", last)
		default:
			stale = refuse(connect.CodeUnavailable, "%s is only as of %s, and the request demands %s; try again, or see `treeline status`",
				last, s.asOf.UTC().Format(time.RFC3339Nano), required.UTC().Format(time.RFC3339Nano))
			_ = service.Sleep(ctx, pollEvery) // the next reading meets the end of ctx
		}
	}
}

// errReplaced sends a request back to the start.
var errReplaced = refuse(connect.CodeUnavailable, "a table was replaced or altered during the query; try again")

// confirm fails unless the tables are still those whose marks were read. One that was dropped fills again from nothing.
func (c *progressCache) confirm(ctx context.Context, s *state) error {
	identities, err := c.db.ReadIdentities(ctx)
	if err != nil {
		return err
	}
	for name, t := range s.tables {
		if identities[name] != t.Identity {
			_, _ = c.read(ctx, 0) // for the next try, which reports a failure
			return errReplaced
		}
	}
	return nil
}
