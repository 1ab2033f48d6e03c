package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"treeline/pkg/event"
)

// Snapshot says which transactions had ended, for other connections, at some moment.
type Snapshot struct {
	// Next is above all that had ended, and Running lists those below it that had not.
	Next    uint32
	Running []uint32
}

const snapshotColumns = `pg_snapshot_xmax(s)::xid, ARRAY(SELECT pg_snapshot_xip(s)::xid)`

// ReadSnapshot returns what a new statement would see.
func ReadSnapshot(ctx context.Context, conn *pgx.Conn) (s Snapshot, err error) {
	if err := conn.QueryRow(ctx, "SELECT "+snapshotColumns+" FROM pg_current_snapshot() AS s").Scan(&s.Next, &s.Running); err != nil {
		return s, fmt.Errorf("read PostgreSQL's running transactions: %w", err)
	}
	return s, nil
}

// Sees reports whether a top-level transaction had ended. Transaction ids wrap around.
func (s Snapshot) Sees(xid uint32) bool {
	return int32(xid-s.Next) < 0 && !slices.Contains(s.Running, xid)
}

// addsOnly reports whether every transaction that has ended since an earlier snapshot is among the given ones, which are distinct.
func (s Snapshot) addsOnly(earlier Snapshot, xids []uint32) bool {
	ended := int64(s.Next-earlier.Next) + int64(len(earlier.Running)-len(s.Running))
	for _, xid := range xids {
		if s.Sees(xid) && !earlier.Sees(xid) {
			ended--
		}
	}
	return ended == 0
}

// OpenTransaction is a transaction that something has to wait for.
type OpenTransaction struct {
	XID uint32
	// PID is 0 for a prepared transaction, which has no session.
	PID int
	// Began is when it began if Exact is set. Otherwise the role may not see that, and it is when the transaction was found.
	Began event.Time
	Exact bool
}

// Describe names the transaction as an operator can find it, with its age at the given time.
func (o OpenTransaction) Describe(now event.Time) string {
	age := (time.Duration(max(now-o.Began, 0)) * time.Microsecond).Truncate(time.Second).String()
	if !o.Exact {
		age = "at least " + age
	}
	if o.PID == 0 {
		return "a prepared transaction, open for " + age + " (see pg_prepared_xacts)"
	}
	return fmt.Sprintf("pid %d, open for %s", o.PID, age)
}

// DescribeAll joins the descriptions of some transactions.
func DescribeAll(open []OpenTransaction, now event.Time) string {
	texts := make([]string, len(open))
	for i, o := range open {
		texts[i] = o.Describe(now)
	}
	return strings.Join(texts, " and ")
}

const writersSQL = `
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT DISTINCT held.relation, own.transactionid::text::int8, coalesce(own.pid, 0),
    (extract(epoch FROM coalesce(a.xact_start, statement_timestamp())) * 1e6)::int8, a.xact_start IS NOT NULL
FROM locks held JOIN locks own USING (virtualtransaction) LEFT JOIN pg_stat_activity a ON a.pid = own.pid
WHERE held.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND held.relation = ANY ($1)
    AND held.mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')
    AND own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'`

// ReadWriters returns the transactions that are writing to each of the relations.
func ReadWriters(ctx context.Context, conn *pgx.Conn, relations []uint32) (map[uint32][]OpenTransaction, error) {
	rows, err := conn.Query(ctx, writersSQL, relations)
	if err != nil {
		return nil, fmt.Errorf("list the transactions that write to the tables: %w", err)
	}
	defer rows.Close()
	writers := map[uint32][]OpenTransaction{}
	for rows.Next() {
		var relation uint32
		var o OpenTransaction
		if err := rows.Scan(&relation, &o.XID, &o.PID, &o.Began, &o.Exact); err != nil {
			return nil, fmt.Errorf("list the transactions that write to the tables: %w", err)
		}
		writers[relation] = append(writers[relation], o)
	}
	return writers, rows.Err()
}

const blockersSQL = `
SELECT ARRAY(
    SELECT json_build_object('pid', pid, 'exact', a.xact_start IS NOT NULL, 'began', coalesce((extract(epoch FROM a.xact_start) * 1e6)::int8, $2))
    FROM unnest(pg_blocking_pids($1)) AS pid LEFT JOIN pg_stat_activity a USING (pid) ORDER BY pid)`

// ReadBlockers returns the transactions that a session waits for. They are known to have been open since the given time.
func ReadBlockers(ctx context.Context, conn *pgx.Conn, pid uint32, since event.Time) ([]OpenTransaction, error) {
	var blockers []OpenTransaction
	if err := conn.QueryRow(ctx, blockersSQL, pid, int64(since)).Scan(&blockers); err != nil {
		return nil, fmt.Errorf("list the transactions that pid %d waits for: %w", pid, err)
	}
	return blockers, nil
}
