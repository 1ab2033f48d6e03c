package engine

import (
	"encoding/binary"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
)

type jobKind byte

// The numbers are stored, so a new kind goes at the end.
const (
	sweepJob jobKind = iota
	nodeJob
	arraysJob
	rowJob
	moveJob
	lookupJob
	retryJob
	stirJob
)

// A jobQueue holds the work that waits for a cut. It is kept in the store, so that there can be any amount
// of it and a restart goes on with it. A job that outlasts its Step leaves another, with a cursor, for the rest.
type jobQueue struct {
	store    port.Store
	progress *Progress
	budget   *budget

	// last is the last job done. Searches start there, past the store's tombstones. It can be lost.
	last []byte
}

// A worker does a job from a cursor, which is empty at first. It returns the next cursor, or nil if the job is done.
type worker func(item, cursor []byte) []byte

func jobPrefix(round int64, kind jobKind) []byte {
	return append(binary.BigEndian.AppendUint64(key(jobSpace), uint64(round)), byte(kind))
}

// key returns the key of a job of the present round.
func (q *jobQueue) key(kind jobKind, item []byte) []byte {
	return avro.AppendBytes(jobPrefix(q.progress.Round, kind), item)
}

func (q *jobQueue) add(kind jobKind, item []byte) {
	q.store.Set(q.key(kind, item), present)
	q.budget.spend(0)
}

// addSweep adds a job to delete the entries with a prefix that are from the sweep's partition, and older than it.
func (q *jobQueue) addSweep(sweep origin, prefix ...byte) {
	q.add(sweepJob, append(sweep.appendOrigin(nil), prefix...))
}

// take removes a job, and reports whether it was there.
func (q *jobQueue) take(kind jobKind, item []byte) bool {
	job := q.key(kind, item)
	if q.store.Get(job) == nil {
		return false
	}
	q.store.Delete(job)
	return true
}

func (q *jobQueue) has(kind jobKind) bool {
	return hasKeys(q.store, jobPrefix(q.progress.Round, kind))
}

// drain does the round's jobs of one kind until the budget is spent, and reports whether none is left.
func (q *jobQueue) drain(kind jobKind, work worker) bool {
	prefix := jobPrefix(q.progress.Round, kind)
	for !q.budget.exhausted() {
		from := q.last
		fromStart := from == nil
		if fromStart {
			from = prefix
		}
		q.last = nil
		for job := range q.store.Scan(from, after(prefix)) {
			q.last = slices.Clone(job)
			q.store.Delete(job)
			r := avro.NewReader(q.last[len(prefix):])
			item := r.Bytes()
			if cursor := work(item, r.Rest()); cursor != nil {
				q.store.Set(append(avro.AppendBytes(slices.Clone(prefix), item), cursor...), present)
			}
			q.budget.spend(0)
			if q.budget.exhausted() {
				return false
			}
		}
		if fromStart && q.last == nil {
			return true
		}
	}
	return false
}
