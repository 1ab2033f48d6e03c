package producer

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"treeline/pkg/event"
	"treeline/pkg/tracking"
)

// transaction is where the stream stands.
type transaction struct {
	message       message
	inTransaction bool
	xid           uint32
	// meeting says that the stream repeats what was published, and has yet to reach the checkpoint's commit.
	meeting bool
	// skip counts the changes of this transaction that were dealt with before a restart.
	skip int64
	// layouts holds each relation's last Relation message.
	layouts map[uint32][]*pglogrepl.RelationMessageColumn
	// root is the partitioned table that the last message described. Its partition's description follows.
	root *table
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
		return p.begin(m)
	case pglogrepl.MessageTypeCommit:
		return p.end(ctx, m)
	case pglogrepl.MessageTypeRelation:
		p.describe(m)
	case pglogrepl.MessageTypeMessage:
		p.receive(m.prefix, m.content)
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete, pglogrepl.MessageTypeTruncate:
		p.root = nil
		if p.meeting || p.skip > 0 {
			p.skip--
			return nil
		}
		var err error
		if m.kind == pglogrepl.MessageTypeTruncate {
			err = p.truncate(ctx, m.truncated)
		} else {
			err = p.change(ctx, m)
		}
		p.position.Sent++
		return err
	}
	return nil
}

func (p *producer) begin(m *message) error {
	p.inTransaction, p.xid, p.unseen = true, m.xid, append(p.unseen, m.xid)
	switch at := &p.position; {
	case !p.meeting:
		at.Commit, at.CommitTime, at.Sent, p.skip = m.commit, m.time, 0, 0
	case m.commit == at.Commit && m.time == at.CommitTime:
		p.meeting, p.skip = false, at.Sent
	case m.commit >= at.Commit:
		// Skipping by position alone would drop a restored database's new commits.
		return gapError(fmt.Sprintf("the WAL no longer holds the last published commit, at %s, so the database was restored", at.Commit))
	}
	return nil
}

// end finishes a source transaction. Only here and while idle can marks and chunks be published.
func (p *producer) end(ctx context.Context, m *message) error {
	p.inTransaction = false
	if p.meeting {
		return nil
	}
	p.position.End = m.end
	if pr := p.returned; pr != nil {
		p.returned = nil
		return p.pass(ctx, pr)
	}
	if _, most := p.commitPace(); time.Since(p.lastMark) > most && p.writer.Age() > most/2 && p.interimDue() {
		return p.markAndCommit(ctx) // a busy stream is seldom between transactions when the loop looks
	}
	if time.Now().After(p.nextChunk) {
		_, err := p.loadChunk(ctx)
		return err
	}
	return nil
}

func (p *producer) change(ctx context.Context, m *message) error {
	t, err := p.target(ctx, m)
	if t == nil {
		return err
	}
	op := event.Insert
	if m.kind == pglogrepl.MessageTypeUpdate {
		op = event.Update
	}
	for i, c := range m.old { // an old row has the key's TOAST values, and under REPLICA IDENTITY FULL all of them
		if len(m.new) > 0 && m.new[i].state == isUnknown && c.state == isText {
			m.new[i] = c
		}
	}
	for _, k := range t.key {
		place := t.places[k]
		if len(m.old) > 0 && m.old[place].state != isText || len(m.new) > 0 && m.new[place].state != isText {
			p.cover(t, unmatched) // written under another key or replica identity
			return nil
		}
		if len(m.old) > 0 && (len(m.new) == 0 || !bytes.Equal(m.old[place].text, m.new[place].text)) {
			op = event.Delete
		}
	}

	if op == event.Delete {
		p.cells = p.cells[:0]
		for i, c := range t.Schema.Columns {
			if p.cells = append(p.cells, cell{state: isNull}); c.Key > 0 {
				p.cells[i] = m.old[t.places[i]]
			}
		}
		if err := p.submit(ctx, t, event.Delete, p.cells); err != nil {
			return err
		}
		if len(m.new) == 0 {
			return p.completeIfFull(ctx, t)
		}
		op = event.Insert // the key has changed
	}
	p.cells = p.cells[:0]
	for _, place := range t.places {
		switch place {
		case tracking.NotYetAdded:
			p.cells = append(p.cells, cell{state: isMissing})
		case tracking.ReadByKey:
			p.cells = append(p.cells, cell{state: isUnknown})
		default:
			p.cells = append(p.cells, m.new[place])
		}
	}
	if err := p.submit(ctx, t, op, p.cells); err != nil {
		return err
	}
	return p.completeIfFull(ctx, t)
}

func (p *producer) truncate(ctx context.Context, relations []uint32) error {
	if err := p.completeAll(ctx); err != nil {
		return err
	}
	for _, oid := range relations {
		t := p.byOID[oid]
		if t == nil || t.Stalled() {
			continue
		}
		version := p.next(p.position.CommitTime)
		p.broadcast(t, event.Event{Op: event.Sweep, Version: version, LSN: int64(p.position.Commit)})
		p.forgetUndelivered(t)
		if t.Load.Since != 0 {
			t.Load.Since = version // compaction keeps only the last sweep, so the load's must not be the weaker
		}
	}
	return nil
}
