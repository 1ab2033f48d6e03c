package engine

import (
	"encoding/binary"
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/config"
	"treeline/pkg/event"
)

// Work that waits for a cut is kept in the store, so that there can be any amount
// of it and a restart goes on with it. A job that outlasts its Step leaves another for the rest.

type jobKind byte

// The numbers are stored: add to the end.
const (
	sweepJob jobKind = iota
	nodeJob
	arraysJob
	rowJob
	moveJob
	lookupJob
)

// A cut does these in this order, and takes no input meanwhile. Moves run beside later input.
var cutJobs = []jobKind{sweepJob, nodeJob, arraysJob, lookupJob, rowJob}

// agenda is where the work stands. All of it can be lost.
type agenda struct {
	turn int // the queue to read first
	// drained counts the cutJobs that the cut is done with.
	drained int
	// settled is the last job done. Searches start there, past the store's tombstones.
	settled  []byte
	convoy   convoy
	promises []promise
}

// promise is a mark to pass on once a round's moves are done, and so many deferred changes have been released.
type promise struct {
	round, deferred int64
	asOf            event.Time
	passed          event.Sequence
}

func jobs(round int64, kind jobKind) []byte {
	return append(binary.BigEndian.AppendUint64(key(jobSpace), uint64(round)), byte(kind))
}

// job returns the key of a job of the present round.
func (e *Engine) job(kind jobKind, item []byte) []byte {
	return avro.AppendBytes(jobs(e.Progress.Round, kind), item)
}

func (e *Engine) enqueue(kind jobKind, item []byte) {
	e.store.Set(e.job(kind, item), present)
	e.spend(0)
}

func (e *Engine) hasJobs(kind jobKind) bool { return e.hasKeys(jobs(e.Progress.Round, kind)) }

func (e *Engine) hasKeys(prefix []byte) bool {
	for range e.store.Scan(prefix, after(prefix)) {
		return true
	}
	return false
}

// drain does the cut's jobs of one kind until the budget is spent, and reports whether none is left.
func (e *Engine) drain(kind jobKind) bool {
	prefix := jobs(e.Progress.Round, kind)
	for !e.exhausted() {
		from, whole := e.settled, e.settled == nil
		if whole {
			from = prefix
		}
		e.settled = nil
		for job := range e.store.Scan(from, after(prefix)) {
			e.settled = slices.Clone(job)
			e.store.Delete(job)
			r := avro.NewReader(e.settled[len(prefix):])
			item := r.Bytes()
			if rest := e.do(kind, item, r.Rest()); rest != nil {
				e.store.Set(append(avro.AppendBytes(slices.Clone(prefix), item), rest...), present)
			}
			if e.spend(0); e.exhausted() {
				return false
			}
		}
		if whole && e.settled == nil {
			return true
		}
	}
	return false
}

// do returns the key at which to go on, or nil if the job is done. from is such a key, or empty.
func (e *Engine) do(kind jobKind, item, from []byte) []byte {
	switch kind {
	case sweepJob:
		return e.sweep(item, from)
	case nodeJob:
		return e.settleNode(item, from)
	case arraysJob:
		e.settleArrays(item)
	case lookupJob:
		return e.settleLookups(item, from)
	case rowJob:
		e.settleRow(item, false)
	}
	return nil
}

// each visits the entries from start to end, or from where an earlier call stopped,
// until the budget is spent. It returns where to go on, or nil. It visits at least one.
func (e *Engine) each(start, end, from []byte, visit func(key, value []byte)) []byte {
	if slices.Compare(from, start) > 0 {
		start = from
	}
	if slices.Compare(start, end) >= 0 {
		return nil
	}
	for k, v := range e.store.Scan(start, end) {
		if visit(k, v); e.exhausted() {
			return append(slices.Clone(k), 0)
		}
	}
	return nil
}

func (e *Engine) settle() {
	for ; e.drained < len(cutJobs); e.drained++ {
		if !e.drain(cutJobs[e.drained]) {
			return
		}
	}
	e.drained, e.Progress.Settling = 0, false
	e.history, e.relinked, e.Progress.Undated = history{}, false, false
	e.Progress.Round++
}

// planSweeps adds a job for each kind of entry that the table's events make in the context.
func (e *Engine) planSweeps(table config.TableName, before stamp) {
	b := e.binding
	plan := func(applies bool, prefix ...byte) {
		if applies {
			e.planSweep(before, prefix...)
		}
	}
	plan(table == b.Namespaces, nodeSpace, namespaceNode)
	plan(b.Via != nil && table == b.Via.Table, nodeSpace, viaNode)
	for i, a := range b.Arrays {
		plan(table == a.Table, linkSpace, byte(i))
	}
	for i, l := range b.Lookups {
		plan(table == l.Table, linkSpace, byte(len(b.Arrays)+i))
	}
}

func (e *Engine) planSweep(before stamp, prefix ...byte) {
	e.enqueue(sweepJob, append(before.append(nil), prefix...))
}

// sweep turns a sweep into deletes. It is never passed on: the view's versions are not the source's.
func (e *Engine) sweep(item, from []byte) []byte {
	r := avro.NewReader(item)
	before, prefix := readStamp(&r), r.Rest()
	return e.each(prefix, after(prefix), from, func(k, v []byte) {
		e.spend(0)
		value := avro.NewReader(v)
		if at := readStamp(&value); at.partition != before.partition || at.version >= before.version {
			return
		}
		switch k[0] {
		case rowSpace:
			e.removeRow(k[1:], before.version, 0)
		case nodeSpace:
			e.changeNode(k[1:], node{}, true, 0)
		case linkSpace:
			e.changeLink(k[1], k[2:], link{})
		}
	})
}
