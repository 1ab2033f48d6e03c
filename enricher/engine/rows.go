package engine

import (
	"bytes"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
)

// row is a stored row. The index has an entry under filed for every row that has a path.
type row struct {
	stamp
	// held says that the last change, op at lsn, has yet to be published.
	held bool
	op   event.Op
	lsn  int64
	// home is the node that the row names. filed is the one that it named when it was last published.
	home, filed []byte
	// path is where it was last published; empty if it never was. round is when it was last filed.
	path    []byte
	round   int64
	layout  int // its body's place in the plan's Bodies
	inexact event.Inexact
	body    []byte
	lookups
}

// The flags of a stored row.
const isHeld, hasLookups = 1, 2

// scratch is reused from row to row.
type scratch struct {
	newKey, newHome, newBody, storeKey, stored, outKey, outRow, outValue []byte
	newPointer, newPointers, newFields                                   []byte
	newTexts, outInexact                                                 event.Inexact
	outFields                                                            []column.Field
}

func (e *Engine) row(rowKey []byte) (r row, found bool) {
	e.storeKey = appendKey(e.storeKey[:0], rowSpace, rowKey)
	if r, found = decodeRow(e.store.Get(e.storeKey)); len(r.path) > 0 {
		r.path = e.published(rowKey, &r)
	}
	return r, found
}

func decodeRow(value []byte) (r row, found bool) {
	if value == nil {
		return r, false
	}
	v := avro.NewReader(value)
	at, flags := readStamp(&v), v.Long()
	r = row{
		stamp: at, held: flags&isHeld != 0, op: event.Op(v.Long()), lsn: v.Long(),
		home: v.Bytes(), filed: v.Bytes(), path: v.Bytes(), round: v.Long(), layout: int(v.Long()), inexact: v.Bytes(),
	}
	if flags&hasLookups != 0 {
		r.lookups = lookups{pointers: v.Bytes(), fields: v.Bytes(), texts: v.Bytes()}
	}
	r.body = v.Rest()
	return r, true
}

func (r *row) appendTo(dst []byte) []byte {
	var flags int64
	if r.held {
		flags |= isHeld
	}
	if len(r.pointers)+len(r.fields) > 0 {
		flags |= hasLookups
	}
	dst = avro.AppendLong(avro.AppendLong(avro.AppendLong(r.append(dst), flags), int64(r.op)), r.lsn)
	dst = avro.AppendBytes(avro.AppendBytes(avro.AppendBytes(dst, r.home), r.filed), r.path)
	dst = avro.AppendBytes(avro.AppendLong(avro.AppendLong(dst, r.round), int64(r.layout)), []byte(r.inexact))
	if flags&hasLookups != 0 {
		dst = avro.AppendBytes(avro.AppendBytes(avro.AppendBytes(dst, r.pointers), r.fields), []byte(r.texts))
	}
	return append(dst, r.body...)
}

func (e *Engine) putRow(rowKey []byte, r *row) {
	e.stored = r.appendTo(e.stored[:0])
	e.storeKey = appendKey(e.storeKey[:0], rowSpace, rowKey)
	e.store.Set(e.storeKey, e.stored)
	e.spend(len(e.stored))
}

func (e *Engine) newRow(at stamp, ev *event.Event, s *source, fields []column.Field) row {
	e.newHome, e.newBody = nodeID(e.newHome[:0], e.homeKind(), e.binding.Home, fields), e.newBody[:0]
	for _, i := range e.body {
		e.newBody = append(e.newBody, fields[i]...)
	}
	e.newPointers = e.appendPointers(e.newPointers[:0], fields)
	return row{
		stamp: at, held: true, op: ev.Op, lsn: ev.LSN, home: e.newHome,
		layout: len(e.plan.Bodies) - 1, inexact: s.toBody.Inexact(ev.Inexact), body: e.newBody, lookups: lookups{pointers: e.newPointers},
	}
}

// pathsOnly says that the view is namespace_traversal_paths: keyed by id alone, and with nothing to tell but paths.
func (e *Engine) pathsOnly() bool { return e.binding.Columns[0].Key == 0 }

// applyChange takes a row that has a path only if that was worked out before it was deferred.
func (e *Engine) applyChange(rowKey []byte, r row, needs event.Sequence) {
	switch {
	case r.op == event.Sweep:
		e.planSweep(r.stamp, rowSpace)
	case r.op == event.Delete:
		e.removeRow(rowKey, r.version, r.lsn)
	case e.pathsOnly():
		e.changeNamespaceRow(rowKey, r)
	default:
		old := e.previous(rowKey)
		path := e.pathOfChange(&r, &old, needs)
		r.filed, r.path, r.round = old.filed, old.path, old.round
		repoint(e.store, rowKey, old.pointers, r.pointers)
		e.lookUp(&r)
		e.place(rowKey, &r, path)
		e.putRow(rowKey, &r)
	}
}

// pathOfChange returns where a row's new values belong.
func (e *Engine) pathOfChange(r, old *row, needs event.Sequence) []byte {
	// A row that a load has found unchanged stays where it is. By the front it may have left its home, and that may have moved.
	unchanged := r.op == event.Read && len(old.path) > 0 && bytes.Equal(r.home, old.filed) && bytes.Equal(e.appendBody(nil, r), e.appendBody(nil, old))
	switch {
	case len(r.path) > 0:
		return r.path
	case unchanged && old.round == e.Progress.Round:
		return old.path
	case unchanged: // a move may have yet to come to it, and will pass over a row of this round
		return e.settledPath(r.home)
	case needs != 0: // its values are from the table, and of no known commit
		return e.pathAt(r.home, atFront)
	}
	return e.pathAt(r.home, r.lsn)
}

// previous returns the stored row, after publishing a change that it still holds, so that each change reaches the view.
func (e *Engine) previous(rowKey []byte) row {
	old, found := e.row(rowKey)
	if found && old.held && !e.pathsOnly() {
		e.place(rowKey, &old, e.pathAt(old.home, old.lsn))
	}
	return old
}

// place publishes a row's change, under a path that its home has had in this round. The caller stores it.
func (e *Engine) place(rowKey []byte, r *row, path []byte) {
	if !bytes.Equal(path, e.settledPath(r.home)) {
		e.next(e.front.Version) // the API tells by its version that the row may have moved
		if h := e.home(r.home); h.strayed != e.Progress.Round+1 {
			h.strayed = e.Progress.Round + 1
			e.enqueue(moveJob, r.home) // the cut plans none if the home has gone back by then
		}
	}
	e.hastenArrays(rowKey)
	e.file(rowKey, r, path)
}

// changeNamespaceRow has nothing to publish but a new namespace, whose path the cut gives.
func (e *Engine) changeNamespaceRow(rowKey []byte, r row) {
	old, _ := e.row(rowKey)
	r.filed, r.path, r.round = old.filed, old.path, old.round
	if r.held = len(r.path) == 0; r.held {
		e.enqueue(rowJob, rowKey)
	} else {
		e.file(rowKey, &r, e.settledPath(r.home))
	}
	e.putRow(rowKey, &r)
}

func (e *Engine) removeRow(rowKey []byte, cause event.Version, lsn int64) {
	r := e.previous(rowKey)
	if len(r.path) > 0 {
		e.store.Delete(key(indexSpace, r.filed, rowKey))
		e.emitTombstone(rowKey, r.path, event.Event{Version: e.next(cause), LSN: lsn})
	}
	repoint(e.store, rowKey, r.pointers, nil)
	e.store.Delete(key(rowSpace, rowKey))
}

// settleRow files a row under the home that it names, and with the values that it points at, at a cut.
func (e *Engine) settleRow(rowKey []byte, arraysChanged bool) {
	r, found := e.row(rowKey)
	if found && !r.held && !e.isWaiting(rowKey) && (e.lookUp(&r) || arraysChanged) {
		r.held, r.op, r.lsn = true, event.Update, 0
	}
	if found && (r.held || !bytes.Equal(r.home, r.filed)) {
		e.file(rowKey, &r, e.settledPath(r.home))
		e.putRow(rowKey, &r)
	}
}
