package status

import (
	"context"
	"fmt"
	"time"

	"treeline/pkg/control"
	"treeline/pkg/postgres"
	"treeline/pkg/preflight"
)

// sourceSQL takes the slot's name and, in place of %s, the producer's lock. A slot that is lost has no restart_lsn.
const sourceSQL = `
SELECT clock_timestamp(),
    (SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
     WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND datname = current_database() AND (classid::int8 << 32 | objid::int8) = %s),
    (SELECT json_build_object('retained_bytes', greatest(pg_current_wal_lsn() - restart_lsn, 0),
        'headroom_bytes', CASE WHEN wal_status = 'lost' OR safe_wal_size < 0 THEN 0 ELSE safe_wal_size END)
     FROM pg_replication_slots WHERE slot_name = $1 AND NOT pg_is_in_recovery())`

// connectPostgres keeps a connection that still answers. The server may have restarted since the last question.
func (o *Observer) connectPostgres(ctx context.Context) (err error) {
	if o.conn == nil || o.conn.Ping(ctx) != nil {
		o.closePostgres()
		o.conn, err = postgres.Connect(ctx, o.config)
		o.checker = preflight.NewChecker(o.conn, o.config)
	}
	return err
}

func (o *Observer) closePostgres() {
	if o.conn != nil {
		postgres.Close(o.conn)
	}
}

func (o *Observer) readSource(ctx context.Context) (*source, error) {
	err := o.connectPostgres(ctx)
	if err != nil {
		return nil, err
	}
	var s source
	if s.server, err = postgres.ReadServer(ctx, o.conn, o.config.Name); err != nil {
		return nil, err
	}
	var now time.Time
	if err := o.conn.QueryRow(ctx, fmt.Sprintf(sourceSQL, postgres.ProducerLock(o.config.Name)), o.config.Name).Scan(&now, &s.producers, &s.slot); err != nil {
		return nil, fmt.Errorf("read replication slot %s: %w", o.config.Name, err)
	}
	s.skew = time.Until(now)
	return &s, nil
}

func (o *Observer) preflight(checkpoint *control.Checkpoint) func(context.Context) ([]preflight.Fault, error) {
	return func(ctx context.Context) ([]preflight.Fault, error) {
		faults, err := o.checker.Tables(ctx, checkpoint.Tables)
		if err != nil {
			o.closePostgres()
		}
		return faults, err
	}
}
