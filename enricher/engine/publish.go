package engine

import (
	"bytes"
	"slices"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// The publisher decides which records bring the view from a row's last published version to its present one.
// Every row goes out through it, so none that is over the limit reaches the topic.
type publisher struct {
	progress  *Progress
	planner   *planner
	writer    *writer
	emitter   *emitter
	rows      *rowStore
	arrays    *arrays
	oversized *oversized
}

// publish indexes a row under its home, and emits it at a path if it moves or has changed.
// A row that is too large is set aside instead. The caller stores it.
func (p *publisher) publish(rowKey []byte, r *row, path []byte) {
	if !r.unpublished && bytes.Equal(path, r.path) {
		p.rows.index(rowKey, r)
		return
	}
	arrays := p.arrays.fields(rowKey)
	if !p.oversized.fits(rowKey, r, arrays) {
		p.oversized.add(rowKey, r)
		return
	}
	p.oversized.remove(rowKey, r)
	p.rows.index(rowKey, r)
	p.emitAt(rowKey, r, path, arrays)
}

// publishMove emits an unchanged row at its home's new path. The row is stored again only if it has to be set aside.
func (p *publisher) publishMove(rowKey []byte, r *row, path []byte) {
	arrays := p.arrays.fields(rowKey)
	if !p.oversized.fits(rowKey, r, arrays) { // The limit has been lowered since the row was published.
		p.oversized.add(rowKey, r)
		p.rows.put(rowKey, r)
		return
	}
	p.emitAt(rowKey, r, path, arrays)
}

// emitAt makes a move one record, with the old path and the new row, so that no batch can split it.
func (p *publisher) emitAt(rowKey []byte, r *row, path, arrays []byte) {
	ev := event.Event{Op: event.Update}
	if r.unpublished {
		ev.Op = r.op
		ev.LSN = p.progress.Lineage.publishedLSN(r.origin, r.lsn)
	} else if bytes.Equal(path, r.path) {
		ev.Op = event.Read // Nothing is new but its version.
	}
	cause := max(r.version, event.Version(p.progress.Cut))
	if len(r.path) > 0 && !bytes.Equal(path, r.path) && !p.planner.pathsOnly() {
		ev.OldPath = r.path
		p.writer.nextVersion(cause) // The version before the row's is its tombstone's.
	}
	ev.Version = p.writer.nextVersion(cause)
	r.path, r.unpublished = path, false
	p.emitter.row(rowKey, r, arrays, ev)
}

// publishDelete emits a tombstone where the row was last published, if it ever was.
func (p *publisher) publishDelete(rowKey []byte, r *row, cause origin, lsn int64) {
	p.oversized.remove(rowKey, r)
	if len(r.path) > 0 {
		ev := event.Event{Version: p.writer.nextVersion(cause.version), LSN: p.progress.Lineage.publishedLSN(cause, lsn)}
		p.emitter.tombstone(rowKey, r.path, ev)
	}
}

// repair is Engine.Repair.
func (p *publisher) repair(asked control.RepairRow, cause event.Version) {
	if asked.Fields(p.planner.body()) == nil {
		return // The key has changed since, and the view was rebuilt.
	}
	if !p.planner.setup.owns(asked.Key) {
		return
	}
	rowKey := p.planner.appendRowKey(nil, asked.Key)
	r, _ := p.rows.get(rowKey)
	published, arrays := len(r.path) > 0, p.arrays.fields(rowKey)
	if r.unpublished || published && !p.oversized.fits(rowKey, &r, arrays) {
		return // It will be published as soon as it can be.
	}
	stale := slices.DeleteFunc(slices.Clone(asked.Paths), func(path []byte) bool { return bytes.Equal(path, r.path) })
	if published && (len(stale) == 0 || p.planner.pathsOnly()) {
		p.emitter.row(rowKey, &r, arrays, event.Event{Op: event.Read, Version: p.writer.nextVersion(cause)})
		return
	}
	for _, path := range stale {
		p.writer.nextVersion(cause) // The version before a move's is its tombstone's.
		version := p.writer.nextVersion(cause)
		if published && len(path) > 0 {
			p.emitter.row(rowKey, &r, arrays, event.Event{Op: event.Read, Version: version, OldPath: path})
		} else {
			p.emitter.tombstone(rowKey, path, event.Event{Version: version})
		}
	}
}
