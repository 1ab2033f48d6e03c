package engine

import (
	"bytes"
	"encoding/binary"

	"treeline/pkg/avro"
	"treeline/pkg/event"
)

// A row that the producer has read by key may be newer than the front: it may name a namespace that is not there yet, or have
// been written after a link's removal that is still to come. Such a change is deferred until a front has passed the reading,
// and the row's later changes queue behind it. Rows that are themselves part of the context are read before there is a
// front, so their changes are always deferred.

func deferredKey(number int64) []byte {
	return binary.BigEndian.AppendUint64(key(deferredSpace), uint64(number))
}

// admit applies or defers a change of the view's rows. Its op may be a delete, or a sweep, which has no key.
func (e *Engine) admit(in input, rowKey []byte, r row, needs event.Sequence) {
	switch {
	case e.pathsOnly(): // its rows wait for the cut as it is
		e.applyChange(rowKey, r, needs)
	case in.context, needs > e.front.Passed, e.isWaiting(rowKey), r.op == event.Sweep && e.Progress.Released < e.Progress.Deferred:
		if needs == 0 && !in.context { // the tree's history may be gone by the release
			r.path = e.pathAt(r.home, r.lsn)
		}
		k := deferredKey(e.Progress.Deferred)
		e.Progress.Deferred++
		e.store.Set(k, r.appendTo(avro.AppendBytes(avro.AppendLong(nil, int64(needs)), rowKey)))
		e.store.Set(key(waiterSpace, rowKey), k)
	default:
		e.applyChange(rowKey, r, needs)
	}
}

// isWaiting reports whether a row has deferred changes. It stays as it is until then, since it may have left its home.
func (e *Engine) isWaiting(rowKey []byte) bool {
	return e.Progress.Released < e.Progress.Deferred && e.store.Get(key(waiterSpace, rowKey)) != nil
}

// release applies the deferred changes, in order, as far as the front has passed them. It reports whether the budget sufficed.
func (e *Engine) release() bool {
	for ; e.Progress.Released < e.Progress.Deferred; e.Progress.Released++ {
		if e.exhausted() {
			return false
		}
		k := deferredKey(e.Progress.Released)
		v := avro.NewReader(e.store.Get(k))
		needs, rowKey := event.Sequence(v.Long()), v.Bytes()
		if needs > e.front.Passed {
			break
		}
		e.store.Delete(k)
		if waiter := key(waiterSpace, rowKey); bytes.Equal(e.store.Get(waiter), k) {
			e.store.Delete(waiter)
		}
		r, _ := decodeRow(v.Rest())
		if r.op == event.Sweep || len(r.path) > 0 && !bytes.Equal(r.path, e.settledPath(r.home)) {
			for i := range e.promises { // they may cover the sweep or a move of this row, which is left to this round's cut
				e.promises[i].round = e.Progress.Round
			}
		}
		e.applyChange(rowKey, r, needs)
		e.spend(0)
	}
	return true
}
