package engine

import (
	"bytes"

	"treeline/pkg/avro"
	"treeline/pkg/event"
)

// A move publishes each of a home's rows again, but rewrites none: one record for the
// home overrides the paths that its rows were stored with, as far as its convoy has come.

// pass is one going-over of a home's rows. It leaves alone those filed since its round began, whose paths are no older than its own.
type pass struct {
	round, convoy int64
	path          []byte
}

// home is what is known of a node that rows can name.
type home struct {
	// path is as of the last cut, or nil if it has none.
	path []byte
	// Only the last pass can be under way. A round of 0 means that there was none.
	earlier, last pass
	// strayed is one more than the last round in which a row was published elsewhere than at path. It is not stored.
	strayed int64
}

// maxCachedHomes bounds the cache.
const maxCachedHomes = 1 << 16

func (e *Engine) home(id []byte) *home {
	h := e.homes[string(id)]
	if h == nil {
		if len(e.homes) == maxCachedHomes {
			clear(e.homes)
		}
		r := avro.NewReader(e.store.Get(key(passSpace, id)))
		h = &home{path: e.store.Get(key(pathSpace, id)), earlier: readPass(&r), last: readPass(&r)}
		e.homes[string(id)] = h
	}
	return h
}

// settledPath returns where a home's rows belong as of the last cut.
func (e *Engine) settledPath(id []byte) []byte {
	if path := e.home(id).path; path != nil {
		return path
	}
	return nowhere
}

// published returns where a stored row was last published.
func (e *Engine) published(rowKey []byte, r *row) []byte {
	switch h := e.home(r.filed); {
	case r.round < h.last.round && (h.last.convoy < e.Progress.Convoy || bytes.Compare(rowKey, e.Progress.Next) < 0):
		return h.last.path
	case r.round < h.earlier.round:
		return h.earlier.path
	}
	return r.path
}

// planMove follows a change of a home's path. Most homes are new then, and have no rows.
func (e *Engine) planMove(id []byte) {
	delete(e.homes, string(id))
	if e.hasKeys(key(indexSpace, id, nil)) {
		e.enqueue(moveJob, id)
	}
}

// move works on the oldest moves, and passes on the mark of the last round that has none left.
func (e *Engine) move() {
	for e.hasMoves() && e.moveRound() {
		e.Progress.Moved++
	}
	var kept promise
	for len(e.promises) > 0 && e.promises[0].round < e.Progress.Moved && e.promises[0].deferred <= e.Progress.Released {
		kept, e.promises = e.promises[0], e.promises[1:]
	}
	if kept.asOf != 0 {
		e.AsOf = kept.asOf
		e.mark(e.next(0), kept)
	}
}

// beginPass makes a home one of the convoy's.
func (e *Engine) beginPass(id []byte) {
	h := e.home(id)
	h.earlier, h.last = h.last, pass{e.Progress.Round, e.Progress.Convoy, e.settledPath(id)}
	e.store.Set(key(passSpace, id), h.last.append(h.earlier.append(nil)))
}

// moveRow may meet a row that was deleted or filed anew since its key was gathered.
func (e *Engine) moveRow(rowKey []byte) {
	e.spend(0)
	r, _ := e.row(rowKey)
	switch to := e.home(r.filed).last; {
	case r.round >= to.round, bytes.Equal(r.path, to.path):
	case r.held || e.isWaiting(rowKey): // its next change files it, and no mark passes before
		r.round = e.Progress.Round
		e.putRow(rowKey, &r)
		for i := range e.promises {
			e.promises[i].deferred = e.Progress.Deferred
		}
	default:
		e.publish(rowKey, &r, to.path)
	}
}

func (p pass) append(dst []byte) []byte {
	return avro.AppendBytes(avro.AppendLong(avro.AppendLong(dst, p.round), p.convoy), p.path)
}

func readPass(r *avro.Reader) pass { return pass{r.Long(), r.Long(), r.Bytes()} }

// file puts r under its home, at a path. The caller stores it.
func (e *Engine) file(rowKey []byte, r *row, path []byte) {
	if placed := len(r.path) > 0; !placed || !bytes.Equal(r.home, r.filed) {
		if placed {
			e.store.Delete(key(indexSpace, r.filed, rowKey))
		}
		e.storeKey = appendKey(e.storeKey[:0], indexSpace, r.home, rowKey)
		e.store.Set(e.storeKey, present)
	}
	r.filed, r.round = r.home, e.Progress.Round
	e.publish(rowKey, r, path)
}

// publish emits r at a path, if it moves or has a change held.
// A move is one record, with the old path and the new row, so that no batch can split it.
func (e *Engine) publish(rowKey []byte, r *row, path []byte) {
	old, moved := r.path, !bytes.Equal(path, r.path)
	if !moved && !r.held {
		return
	}
	ev, cause := event.Event{Op: event.Update}, max(r.version, event.Version(e.Progress.Cut))
	if r.path = path; r.held {
		ev.Op, ev.LSN, r.held = r.op, r.lsn, false
	}
	if moved && len(old) > 0 && !e.pathsOnly() {
		ev.OldPath = old
		e.next(cause) // the version before the row's is its tombstone's
	}
	ev.Version = e.next(cause)
	e.emit(rowKey, r, ev)
}
