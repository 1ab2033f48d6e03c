package engine

import (
	"bytes"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
)

// The mover publishes the rows of the homes whose paths a cut has changed. It works beside
// later input, one round after another and one batch at a time, and resumes from Progress.Cursor after a crash.
type mover struct {
	store     port.Store
	progress  *Progress
	budget    *budget
	marks     *pendingMarks
	homes     *homes
	rows      *rowStore
	deferred  *deferredQueue
	publisher *publisher

	batch moveBatch
}

// move works on the oldest moves until the budget is spent.
func (m *mover) move() {
	for m.progress.hasMoves() && m.moveRound() {
		m.progress.Moved++
	}
}

// moveRound works on the oldest round's moves, and reports whether none is left.
func (m *mover) moveRound() bool {
	b, p := &m.batch, m.progress
	for !m.budget.exhausted() {
		switch {
		case !b.gathered:
			m.gather()
		case len(b.keys) > 0:
			p.Cursor = append(p.Cursor[:0], b.keys[0]...)
			m.moveRow(p.Cursor)
			p.Cursor = append(p.Cursor, 0)
			b.keys = b.keys[1:]
		case b.first == nil:
			*b = moveBatch{}
			return true
		case b.limit != "":
			p.Cursor = []byte(b.limit)
			*b = moveBatch{job: b.first}
		default:
			p.Batch++
			p.Cursor = nil
			*b = moveBatch{job: b.first}
		}
	}
	return false
}

// gather goes through the round's jobs. It drops those that are done, and adds homes until the batch is full.
func (m *mover) gather() {
	b, prefix := &m.batch, jobPrefix(m.progress.Moved, moveJob)
	if b.job == nil {
		b.job = prefix
	}
	for job := range m.store.Scan(b.job, after(prefix)) {
		b.job = slices.Clone(job)
		r := avro.NewReader(b.job[len(prefix):])
		id := r.Bytes()
		if m.homes.get(id).last.round <= m.progress.Moved {
			if len(m.progress.Cursor) > 0 || b.limit != "" || b.bytes >= moveBatchBytes {
				break
			}
			m.homes.beginScan(id)
		}
		if m.homes.get(id).last.batch == m.progress.Batch {
			m.gatherRows(id)
		} else {
			m.store.Delete(job)
		}
		if b.entry == nil {
			b.job = append(b.job, 0)
		}
		m.budget.spend(homeBytes)
		if m.budget.exhausted() {
			return
		}
	}
	b.sort()
	b.gathered = true
}

func (m *mover) gatherRows(id []byte) {
	b, prefix := &m.batch, key(indexSpace, id, nil)
	if b.first == nil {
		b.first = slices.Clone(b.job)
	}
	end := after(prefix)
	if b.limit != "" {
		end = key(indexSpace, id, []byte(b.limit))
	}
	b.entry = m.budget.scan(m.store, key(indexSpace, id, m.progress.Cursor), end, b.entry, func(k, _ []byte) {
		m.budget.spend(0)
		b.add(string(k[len(prefix):]))
	})
	if b.entry == nil {
		b.bytes += homeBytes
	}
}

// moveRow may meet a row that was deleted or published anew since its key was gathered.
func (m *mover) moveRow(rowKey []byte) {
	m.budget.spend(0)
	r, _ := m.rows.get(rowKey)
	home := m.homes.get(r.publishedHome)
	scan := home.last
	switch {
	case r.round >= scan.round, bytes.Equal(r.path, scan.path) && !home.mayHaveReturned(&r):
	case r.unpublished || m.deferred.has(rowKey): // It moves when its change is published, and no mark passes before.
		r.round = m.progress.Round
		m.rows.put(rowKey, &r)
		m.marks.awaitDeferred()
	default:
		m.publisher.publishMove(rowKey, &r, scan.path)
	}
}
