// Package producer reads PostgreSQL, assigns versions and publishes. It alone
// owns the slot, the publication, the tables' topics and the checkpoint.
//
// One goroutine orders everything. Events and the checkpoint commit in one Kafka
// transaction, and the slot is confirmed afterwards. On any error all of it is
// dropped and opened again from the checkpoint.
package producer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"treeline/pkg/forget"
	"treeline/pkg/kafka"
)

// producer is the ordering goroutine of one run. It decides only what happens when; the state is in its parts.
type producer struct {
	Service
	conn   *pgx.Conn
	writer *kafka.Writer
	stream *stream
	// stateTopics are those that the run writes to besides the tables' own.
	stateTopics []kafka.Topic

	cursor      *cursor
	checkpoint  *checkpoint
	topics      *topics
	publisher   *publisher
	barrier     *barrier
	matches     *matches
	catalog     *catalog
	publication *publication
	layouts     *layouts
	changes     *changes
	lookups     *lookups
	parking     *parking
	loads       *loads
	purges      *purges
	repairs     *repairs
	peers       *peers
	probes      *probes
	marks       *marks
	reports     *reports
	janitor     *forget.Janitor
	brake       *forget.Brake
	chores      *chores

	message message // reused
	// nextRead is when a busy stream next gives way to reads of rows.
	nextTick, nextRead, lastCommit time.Time
	// tickTook is the length of the last tick.
	tickTook time.Duration
}

const tickInterval = time.Second

func (p *producer) loop(ctx context.Context) error {
	idle := time.NewTimer(0)
	defer idle.Stop()
	for {
		select {
		case b := <-p.stream.batches:
			if err := p.apply(ctx, b); err != nil {
				return p.recordLoss(ctx, err)
			}
		case worked := <-p.publication.ended:
			p.publication.finish(worked)
			p.nextTick = time.Now().Add(min(p.tickTook, time.Until(p.nextTick))) // while tables keep coming, the stream gets as much time as the ticks
		case chore := <-p.janitor.Chores():
			p.chores.do(chore)
		case <-idle.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		pause, err := p.attend(ctx)
		if err != nil {
			return err
		}
		idle.Reset(pause)
	}
}

// recordLoss stores what the next run has to know of an error that has ended the stream for good. It returns that error.
func (p *producer) recordLoss(ctx context.Context, err error) error {
	if gap, ok := errors.AsType[gapError](err); ok {
		p.cursor.position.Gap = string(gap)
	} else if errors.Is(err, errPublicationGone) {
		p.cursor.position.Publication = 0
	} else {
		return err
	}
	return errors.Join(err, p.commit(ctx))
}

// attend does what is due between two batches of the stream, and returns how long the loop may then be idle.
func (p *producer) attend(ctx context.Context) (pause time.Duration, err error) {
	if now := time.Now(); now.After(p.nextTick) {
		if err := p.tick(ctx); err != nil {
			return 0, err
		}
		p.tickTook = time.Since(now)
	}
	read := false
	if len(p.stream.batches) == 0 {
		if read, err = p.readRows(ctx); err != nil {
			return 0, err
		}
	}
	pace := p.pace()
	busy := read || p.cursor.inTransaction || len(p.stream.batches) > 0
	if p.writer.Age() > pace.most || !busy && p.uncommitted() && time.Since(p.lastCommit) > pace.least {
		if err := p.markAndCommit(ctx); err != nil {
			return 0, err
		}
	}
	switch {
	case read:
		return 0, nil
	case p.uncommitted() || p.loads.active() || p.parking.active() || p.purges.active():
		return max(time.Until(p.lastCommit.Add(minCommit)), minCommit/8), nil
	}
	return time.Until(p.nextTick), nil
}

func (p *producer) apply(ctx context.Context, b batch) error {
	for rest := b.messages; len(rest) > 0; {
		end := 4 + int(binary.BigEndian.Uint32(rest))
		if err := p.message.decode(rest[4:end]); err != nil {
			return err
		}
		if err := p.handle(ctx, &p.message); err != nil {
			return err
		}
		rest = rest[end:]
	}
	return b.err
}

func (p *producer) handle(ctx context.Context, m *message) error {
	switch m.kind {
	case pglogrepl.MessageTypeBegin:
		p.barrier.decoded(m.xid)
		return p.cursor.begin(m)
	case pglogrepl.MessageTypeCommit:
		p.cursor.end(m)
		return p.afterTransaction(ctx)
	case pglogrepl.MessageTypeRelation:
		p.layouts.describe(m)
	case pglogrepl.MessageTypeMessage:
		if string(m.prefix) == p.Config.SlotName() {
			p.probes.receive(string(m.content))
		}
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		p.layouts.endDescription()
		if p.cursor.admit() {
			return p.changes.applyRow(ctx, m)
		}
	case pglogrepl.MessageTypeTruncate:
		p.layouts.endDescription()
		if p.cursor.admit() {
			return p.changes.applyTruncate(ctx, m)
		}
	}
	return nil
}

// afterTransaction does what has to lie between source transactions. A busy stream is seldom there when the loop looks.
func (p *producer) afterTransaction(ctx context.Context) error {
	if !p.cursor.between() {
		return nil
	}
	if pr, lostCommits := p.probes.pass(); pr != nil {
		return p.passProbe(ctx, pr, lostCommits)
	}
	if most := p.pace().most; time.Since(p.marks.last) > most && p.writer.Age() > most/2 && p.marks.interimDue() {
		return p.markAndCommit(ctx)
	}
	if time.Now().After(p.nextRead) {
		_, err := p.readRows(ctx)
		return err
	}
	return nil
}

// readRows gives the parked rows, the purges and the loads a turn, and reports whether any of them was due one.
func (p *producer) readRows(ctx context.Context) (read bool, err error) {
	if !p.cursor.between() {
		return false, nil
	}
	started := time.Now()
	p.nextRead = started.Add(minCommit / 4)
	if p.parking.next() == nil && !p.purges.due() && p.loads.next() == nil {
		return false, nil
	}
	if err := p.lookups.completeAll(ctx); err != nil { // older events must get the older versions
		return false, err
	}
	if err := p.parking.resume(ctx); err != nil {
		return false, err
	}
	if err := p.purges.step(ctx); err != nil {
		return false, err
	}
	finished, err := p.loads.step(ctx)
	if finished {
		p.nextTick = time.Time{} // someone is likely waiting for the next mark
	}
	p.nextRead = time.Now().Add(max(time.Since(started), minCommit/4)) // a busy stream gets as much time
	return true, err
}

// tick looks for changes that make no event, and sends a probe.
func (p *producer) tick(ctx context.Context) error {
	if err := p.Kafka.Unchanged(ctx, append(p.topics.toCheck(), p.stateTopics...)...); err != nil {
		return err
	}
	follows, err := p.peers.heard(ctx) // before the catalog, since a revoke can be DDL
	if err != nil {
		return err
	}
	if err := p.catalog.confirm(ctx); err != nil {
		return err
	}
	if err := p.followMatches(ctx); err != nil {
		return err
	}
	if err := p.purges.learnConditions(ctx); err != nil {
		return err
	}
	p.publication.start(ctx, p.catalog.amendments)
	p.nextTick = time.Now().Add(tickInterval)
	message := p.probes.nextProbe(p.catalog.now(), p.catalog.floors, follows)
	if message == "" {
		return nil
	}
	p.loads.pause(p.catalog.now())
	return p.emit(ctx, message)
}

// emit sends a probe or a witness through the WAL.
func (p *producer) emit(ctx context.Context, message string) error {
	const sql = "SELECT pg_current_xact_id()::xid FROM pg_logical_emit_message(true, $1::text, $2::text)"
	var xid uint32
	if err := p.conn.QueryRow(ctx, sql, p.Config.SlotName(), message).Scan(&xid); err != nil {
		return fmt.Errorf("send a mark through the WAL: %w", err)
	}
	p.catalog.watch.Ignore(xid)
	return nil
}

// passProbe acts on a probe or a witness that has come back.
func (p *producer) passProbe(ctx context.Context, pr *probe, lostCommits bool) error {
	if lostCommits {
		for _, t := range p.catalog.tables {
			p.catalog.reload(t, "PostgreSQL has lost commits that rows read from it may have shown")
		}
	}
	p.publisher.pass(pr.passed)
	if pr.floors == nil {
		return nil
	}
	// Requests are taken up only here, where the stream is known to work. At a gap they must still stand.
	requests, _, err := p.Board.Glance(ctx)
	if err != nil {
		return err
	}
	if err := p.lookups.completeAll(ctx); err != nil {
		return err
	}
	if err := p.letGo(ctx); err != nil {
		return err
	}
	p.catalog.raiseFloors(pr.floors)
	p.cursor.position.AsOf, p.marks.follows = pr.asOf, pr.follows
	at := p.marks.nextMoment()
	if err := p.loads.pass(ctx, pr.asOf, at.version, requests); err != nil {
		return err
	}
	p.marks.markProbe(at)
	if err := p.commit(ctx); err != nil {
		return err
	}
	p.purges.start(ctx, pr.passed)
	if err := p.repairs.carryOut(ctx); err != nil {
		return err
	}
	return p.reports.post(ctx, pr.asOf)
}

func (p *producer) pace() pace {
	lag := time.Duration(p.catalog.now()-p.cursor.position.CommitTime) * time.Microsecond
	return paceFor(lag, len(p.topics.uncommitted.members)*int(p.Config.Kafka.Partitions))
}

func (p *producer) uncommitted() bool {
	return p.writer.Age() > 0 || p.lookups.pending() || p.marks.interimDue()
}

// markAndCommit lets the views show what it commits, unless the stream is within a transaction.
func (p *producer) markAndCommit(ctx context.Context) error {
	if p.marks.interimDue() {
		if err := p.marks.markInterim(ctx); err != nil {
			return err
		}
	}
	return p.commit(ctx)
}

// commit makes the events and the checkpoint durable together, and only then lets the slot advance.
func (p *producer) commit(ctx context.Context) error {
	p.lastCommit = time.Now()
	if err := p.lookups.completeAll(ctx); err != nil { // the position counts the waiting rows as sent
		return err
	}
	p.parking.save()
	p.matches.save(p.checkpoint) // Once a table has another relation, only the candidates know what the former one kept home.
	if witness := p.probes.nextWitness(p.publisher.lastRead); witness != "" {
		if err := p.emit(ctx, witness); err != nil {
			return err
		}
	}
	if err := p.checkpoint.finish(&p.cursor.position); err != nil {
		return err
	}
	if _, err := p.writer.Commit(); err != nil {
		return err
	}
	if err := p.writer.AwaitVisible(); err != nil { // to the checkpoint's readers, a slot that is ahead of it is a gap
		return err
	}
	p.topics.committed()
	if p.stream != nil && !p.cursor.meeting {
		p.stream.confirm(p.cursor.position.End)
	}
	return nil
}
