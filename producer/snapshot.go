package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/postgres"
	"treeline/pkg/tracking"
)

// A load reads a table in chunks of its key, between source transactions and with the
// stream held. Events that follow outrank the chunk, so it needs no long transaction.
// It rests whenever a probe is sent, until the stream has caught up with what it has read.

const (
	firstChunkRows = 256
	maxChunkRows   = 16_384
	// troublePause spaces out failing reads, each of which may hold the stream for a lock.
	troublePause = 3 * time.Second
)

func (p *producer) beginLoad(t *table, version event.Version) {
	t.Load.Since, t.Load.Estimate, t.trouble, t.loggedAt = version, t.relation.Estimate, control.Report{}, time.Now()
	if len(t.Load.Leaves) == 0 {
		p.forgetUndelivered(t)
	}
	p.Log.Info("load started", "table", t.Name, "estimated_rows", t.Load.Estimate, "new_partitions", len(t.Load.Leaves))
}

// nextLoad picks the smallest table that can be read now, so that namespaces tend to arrive before their rows.
func (p *producer) nextLoad() (next *table) {
	now := time.Now()
	for _, t := range p.tables {
		if t.Load.Since == 0 || t.Stalled() || t.resting || now.Before(t.nextChunk) {
			continue
		}
		if len(t.writers) > 0 {
			t.trouble = control.Report{Text: fmt.Sprintf("the load of table %s waits for the end of transactions %v, which were writing to it when it began", t.Name, t.writers)}
		} else if next == nil || t.Load.Estimate < next.Load.Estimate {
			next = t
		}
	}
	return next
}

// loadChunk publishes one chunk, if a table is due one.
func (p *producer) loadChunk(ctx context.Context) (loaded bool, err error) {
	started := time.Now()
	defer func() { p.nextChunk = time.Now().Add(max(time.Since(started), minCommit/4)) }() // a busy stream gets as much time
	if p.meeting || p.nextLoad() == nil {
		return false, nil
	}
	if err := p.completeAll(ctx); err != nil { // older events must get the older versions
		return false, err
	}
	t := p.nextLoad()
	if t == nil {
		return false, nil
	}
	if passed, err := p.passBarrier(ctx, maxCommit); !passed {
		t.trouble = control.Report{Text: fmt.Sprintf("the load of table %s waits for commits that are not visible yet; check the synchronous standbys", t.Name)}
		return false, err
	}

	limit := cmp.Or(t.chunkRows, firstChunkRows)
	rate := cmp.Or(t.Load.Rate, p.Config.Snapshot.RowsPerSecond)
	if rate > 0 {
		limit = min(limit, rate/4+1)
	}
	chunk, err := p.readChunk(ctx, t, limit)
	if p.reader.tableFault(err) {
		p.stumble(t, err)
		return false, p.refresh(ctx)
	}
	if err != nil {
		return false, fmt.Errorf("read table %s: %w", t.Name, err)
	}
	for _, cells := range chunk.rows {
		if err := p.publish(ctx, t, event.Read, origin{read: true}, cells); err != nil {
			return false, err
		}
	}
	t.chunkRows, t.trouble = chunk.nextSize(limit, maxChunkRows), control.Report{}
	p.runAhead(t)
	if rate > 0 {
		t.nextChunk = started.Add(time.Duration(len(chunk.rows)) * time.Second / time.Duration(rate))
	}
	p.advanceLoad(t, chunk, len(chunk.rows) < limit && !chunk.cut)
	return true, nil
}

func (p *producer) advanceLoad(t *table, chunk result, done bool) {
	t.Load.Rows += int64(len(chunk.rows))
	if !done {
		t.Load.After = nil
		for _, k := range t.key {
			t.Load.After = append(t.Load.After, append([]byte{}, chunk.rows[len(chunk.rows)-1][k].text...))
		}
		if time.Since(t.loggedAt) > 5*time.Second {
			t.loggedAt = time.Now()
			p.Log.Info("loading", "table", t.Name, "rows", t.Load.Rows, "estimated_rows", max(t.Load.Estimate, t.Load.Rows))
		}
		return
	}
	if len(t.Load.Leaves) == 0 {
		t.Unswept = t.Load.Since
		p.sweepIfDelivered(t)
	}
	p.Log.Info("load finished", "table", t.Name, "rows", t.Load.Rows)
	t.Load = tracking.Load{Rows: t.Load.Rows} // for snapshot to show
	if p.nextLoad() == nil {
		p.nextTick = time.Time{} // someone is likely waiting for the next mark
	}
}

// sweepIfDelivered removes the rows that the last load did not find, once none is set aside.
func (p *producer) sweepIfDelivered(t *table) {
	if t.Unswept != 0 && t.SetAside == 0 {
		p.broadcast(t, event.Event{Op: event.Sweep, Version: t.Unswept})
		t.Unswept = 0
	}
}

// readChunk reads through the table itself, not its partitions, on which the role may have no rights.
func (p *producer) readChunk(ctx context.Context, t *table, limit int) (result, error) {
	s, key := p.selection(t, t.allPlaces()), p.selection(t, t.key)
	conditions := []string{"true"}
	if len(t.Load.After) > 0 {
		conditions = append(conditions, fmt.Sprintf("(%s) > (%s)", key.names(), key.parameters(0)))
	}
	if len(t.Load.Leaves) > 0 {
		const sql = `SELECT '(' || string_agg(coalesce(pg_get_partition_constraintdef(leaf), 'true'), ' OR ') || ')' FROM unnest($1::oid[]) AS leaf`
		var bounds string
		if err := p.conn.QueryRow(ctx, sql, t.Load.Leaves).Scan(&bounds); postgres.Code(err) != "" {
			return result{}, errAltered
		} else if err != nil {
			return result{}, err
		}
		conditions = append(conditions, bounds)
	}
	sql := fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d", s.names(), s.from(), strings.Join(conditions, " AND "), key.names(), limit)
	return p.reader.read(ctx, s, sql, t.Load.After)
}

// stumble puts a load off after a read that failed. Unless the table was locked or altered, that needs an operator.
func (p *producer) stumble(t *table, err error) {
	trouble := control.Report{Text: fmt.Sprintf("table %s cannot be read: %v", t.Name, withoutValues(err))}
	switch code := postgres.Code(err); {
	case code == postgres.InsufficientPrivilege:
		trouble.AsOf = p.catalog.Now
		if faults := t.AccessFaults(t.relation, p.catalog.Role); faults != nil {
			trouble.Text = errors.Join(faults...).Error()
		}
		fallthrough
	case code == postgres.LockNotAvailable, trouble.Text == t.trouble.Text:
		t.nextChunk = time.Now().Add(troublePause)
	}
	if trouble.Text != t.trouble.Text {
		p.Log.Warn("load is held up; the other tables go on", "table", t.Name, "error", trouble.Text)
	}
	t.trouble = trouble
}
