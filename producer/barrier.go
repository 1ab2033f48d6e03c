package producer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"treeline/pkg/postgres"
	"treeline/pkg/service"
)

// barrier knows the transactions that a read of rows has to wait for.
//
// A commit can be decoded before other connections see it, and for long under synchronous
// replication. A read in that moment would publish the old row under a newer version.
type barrier struct {
	conn *pgx.Conn
	// unseen lists decoded transactions that other connections may not see yet.
	unseen []uint32
	// overdue is one that has outlasted barrierPatience. While it is unseen, nobody waits again.
	overdue uint32
	// writers are the transactions whose changes a read of a table could miss though they are not in unseen.
	writers map[*table][]postgres.OpenTransaction
}

// barrierPatience is how long one table's read may hold the stream.
const barrierPatience = 250 * time.Millisecond

var (
	errInvisible = errors.New("commits are not visible yet; check the synchronous standbys")
	errWriters   = errors.New("transactions that were writing to the table when the producer took it up have not ended")
)

func (b *barrier) decoded(xid uint32) { b.unseen = append(b.unseen, xid) }

// forget drops the transactions that a snapshot sees as ended.
func (b *barrier) forget(s postgres.Snapshot) {
	b.unseen = slices.DeleteFunc(b.unseen, s.Sees)
	for t, writers := range b.writers {
		b.writers[t] = slices.DeleteFunc(writers, func(w postgres.OpenTransaction) bool { return s.Sees(w.XID) })
		if len(b.writers[t]) == 0 {
			delete(b.writers, t)
		}
	}
}

// pass waits a moment for every decoded transaction to be visible, and fails with errInvisible if one is not.
func (b *barrier) pass(ctx context.Context) error {
	started := time.Now()
	err := b.waitUnless(ctx, func() bool { return b.unseen[0] == b.overdue || time.Since(started) > barrierPatience })
	if errors.Is(err, errInvisible) {
		b.overdue = b.unseen[0]
	}
	return err
}

// passFor is pass for a read of keys that may be from before this run. It fails with errWriters while the table has writers.
func (b *barrier) passFor(ctx context.Context, t *table) error {
	if len(b.writers[t]) > 0 {
		return errWriters
	}
	return b.pass(ctx)
}

// await waits until every decoded transaction is visible, however long that takes.
func (b *barrier) await(ctx context.Context) error {
	return b.waitUnless(ctx, func() bool { return false })
}

func (b *barrier) waitUnless(ctx context.Context, giveUp func() bool) error {
	for pause := time.Millisecond; len(b.unseen) > 0; pause = min(2*pause, 100*time.Millisecond) {
		snapshot, err := postgres.ReadSnapshot(ctx, b.conn)
		if err != nil {
			return err
		}
		b.forget(snapshot)
		if len(b.unseen) == 0 {
			break
		}
		if giveUp() {
			return errInvisible
		}
		if err := service.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// findWriters notes who is writing to tables when the run starts or they join the publication.
// The last run may have decoded those transactions already, and what they wrote before the joining is never streamed.
func (b *barrier) findWriters(ctx context.Context, tables []*table) error {
	if len(tables) == 0 {
		return nil
	}
	var relations []uint32
	for _, t := range tables {
		relations = append(relations, t.source.relation.Tree...)
	}
	found, err := postgres.ReadWriters(ctx, b.conn, relations)
	if err != nil {
		return err
	}
	for _, t := range tables {
		delete(b.writers, t)
		for _, oid := range t.source.relation.Tree {
			for _, w := range found[oid] {
				if !slices.Contains(b.writers[t], w) {
					b.writers[t] = append(b.writers[t], w)
				}
			}
		}
	}
	return nil
}

func (b *barrier) writersOf(t *table) []postgres.OpenTransaction { return b.writers[t] }
