package producer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"treeline/pkg/service"
)

// A commit can be decoded before other connections see it, and for long under synchronous
// replication. A read in that moment would publish the old row under a newer version.

// invisible returns those of the transactions that a new statement would not see as ended.
func (p *producer) invisible(ctx context.Context, xids []uint32) ([]uint32, error) {
	if len(xids) == 0 {
		return xids, nil
	}
	const sql = `SELECT pg_snapshot_xmax(s)::xid, ARRAY(SELECT pg_snapshot_xip(s)::xid) FROM pg_current_snapshot() AS s`
	var next uint32
	var running []uint32
	if err := p.conn.QueryRow(ctx, sql).Scan(&next, &running); err != nil {
		return nil, fmt.Errorf("read PostgreSQL's running transactions: %w", err)
	}
	return slices.DeleteFunc(xids, func(xid uint32) bool { return int32(xid-next) < 0 && !slices.Contains(running, xid) }), nil
}

// passBarrier waits until every decoded transaction is visible. With a patience, it gives up after that long.
func (p *producer) passBarrier(ctx context.Context, patience time.Duration) (passed bool, err error) {
	started := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if p.unseen, err = p.invisible(ctx, p.unseen); err != nil || len(p.unseen) == 0 {
			return err == nil, err
		}
		if patience > 0 && time.Since(started) > patience {
			return false, nil
		}
		if err := service.Sleep(ctx, pause); err != nil {
			return false, err
		}
	}
}

const writersSQL = `
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT ARRAY(
    SELECT own.transactionid FROM locks held JOIN locks own USING (virtualtransaction)
    WHERE held.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND held.relation = ANY ($1)
        AND held.mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')
        AND own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock')`

// findWriters notes who is writing to a table when the run starts or the table joins the publication.
// The last run may have decoded those transactions already, and what they wrote before the joining is never streamed.
func (p *producer) findWriters(ctx context.Context, t *table) error {
	if t.writersKnown {
		return nil
	}
	oids := []uint32{t.OID}
	for _, leaf := range t.Leaves {
		oids = append(oids, leaf.OID)
	}
	if err := p.conn.QueryRow(ctx, writersSQL, oids).Scan(&t.writers); err != nil {
		return fmt.Errorf("list the transactions that write to table %s: %w", t.Name, err)
	}
	t.writersKnown = true
	return nil
}
