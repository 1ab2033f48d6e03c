package producer

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"treeline/pkg/event"
	"treeline/pkg/tracking"
)

// transaction is where the stream stands.
type transaction struct {
	message       message
	inTransaction bool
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
	p.inTransaction, p.unseen = true, append(p.unseen, m.xid)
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
	now := time.Now()
	if now.Sub(p.lastMark) > 2*markInterval { // probes are stuck behind a backlog, but the enricher needs marks to apply moves
		if err := p.completeAll(ctx); err != nil {
			return err
		}
		p.mark(p.next(0), 0)
	}
	if now.After(p.nextChunk) {
		_, err := p.loadChunk(ctx)
		return err
	}
	return nil
}

func (p *producer) describe(m *message) {
	root := p.root
	p.root = nil
	if i := slices.IndexFunc(p.tables, func(t *table) bool { return t.OID == m.relation }); i >= 0 {
		t := p.tables[i]
		t.announced, t.places = true, nil
		if t.relation != nil && t.relation.Partitioned() {
			p.root = t
		}
	} else if root != nil && !p.meeting {
		root.announcedLeaves = append(root.announcedLeaves, m.relation)
	}
	p.layouts[m.relation] = m.layout // also of a table that the catalog has yet to show
}

// target returns the table whose row m changes, matched to the row's layout, or nil if the change is to be skipped.
func (p *producer) target(ctx context.Context, m *message) (*table, error) {
	t := p.byOID[m.relation]
	if t != nil && t.announced {
		// The layout may be newer than the last reading, and the DDL behind it not visible yet.
		if _, err := p.passBarrier(ctx, 0); err != nil {
			return nil, err
		}
		if err := p.refresh(ctx); err != nil {
			return nil, err
		}
		for _, oid := range t.announcedLeaves {
			if !slices.ContainsFunc(t.Leaves, func(l tracking.Leaf) bool { return l.OID == oid }) {
				p.reload(t, "a partition came and went")
			}
		}
		t.announced, t.announcedLeaves = false, nil
		t = p.byOID[m.relation]
	}
	if t == nil || t.Stalled() {
		return nil, nil
	}
	layout := p.layouts[m.relation]
	if len(m.new) > 0 && len(m.new) != len(layout) || len(m.old) > 0 && len(m.old) != len(layout) || len(m.new)+len(m.old) == 0 {
		p.skipChange(t)
		return nil, nil
	}
	if t.places == nil {
		if t.places = t.Match(layout, t.relation.Partitioned()); t.places == nil {
			p.skipChange(t)
			return nil, nil
		}
	}
	return t, nil
}

// skipChange makes sure that a reload covers a change which cannot be published.
func (p *producer) skipChange(t *table) {
	if !t.Load.Wanted || t.Load.Since != 0 || len(t.Load.Leaves) > 0 {
		p.reload(t, "a change could not be matched to its columns")
	}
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
			p.skipChange(t) // written under another key or replica identity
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
