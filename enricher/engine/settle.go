package engine

import (
	"bytes"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/event"
)

// A cut does its jobs in this order. Moves are not among them, and run beside later input.
var cutJobs = []jobKind{sweepJob, nodeJob, stirJob, arraysJob, lookupJob, rowJob, retryJob}

// The settler applies a cut: it does the round's jobs, and so publishes the rows that the context has changed.
// No input is read meanwhile, so every job sees a state that the source really had.
type settler struct {
	store     port.Store
	progress  *Progress
	budget    *budget
	jobs      *jobQueue
	planner   *planner
	homes     *homes
	tree      *tree
	links     *links
	arrays    *arrays
	lookups   *lookups
	rows      *rowStore
	deferred  *deferredQueue
	publisher *publisher
	updater   *updater

	// drained counts the cutJobs that the cut is done with. It can be lost.
	drained int
}

// resume works out, after a start, what the round has changed so far.
func (s *settler) resume() {
	s.tree.changed = s.jobs.has(nodeJob)
	s.arrays.changed = s.jobs.has(arraysJob)
}

// settle goes on with the cut until the budget is spent, and starts the next round when it is done.
func (s *settler) settle() {
	for ; s.drained < len(cutJobs); s.drained++ {
		if !s.drain(cutJobs[s.drained]) {
			return
		}
	}
	s.drained = 0
	s.tree.endRound()
	s.arrays.changed = false
	s.progress.Settling = false
	s.progress.Round++
}

// drain does the jobs of one kind, and reports whether none is left.
func (s *settler) drain(kind jobKind) bool {
	return s.jobs.drain(kind, func(item, cursor []byte) []byte {
		switch kind {
		case sweepJob:
			return s.sweep(item, cursor)
		case nodeJob:
			return s.tree.settle(item, cursor)
		case stirJob:
			return s.tree.stir(item, cursor)
		case arraysJob:
			if s.arrays.update(item) {
				s.settleRow(item, true)
			}
		case lookupJob:
			return s.settleLookups(item, cursor)
		case rowJob:
			s.settleRow(item, false)
		case retryJob:
			return s.retryOversized(cursor)
		}
		return nil
	})
}

// sweep turns a sweep into deletes. It is never passed on, because the view's versions are not the source's.
func (s *settler) sweep(item, cursor []byte) []byte {
	r := avro.NewReader(item)
	sweep, prefix := readOrigin(&r), r.Rest()
	return s.budget.scan(s.store, prefix, after(prefix), cursor, func(k, v []byte) {
		s.budget.spend(0)
		value := avro.NewReader(v)
		if entry := readOrigin(&value); entry.partition != sweep.partition || entry.version >= sweep.version {
			return
		}
		switch k[0] {
		case rowSpace:
			s.updater.remove(k[1:], sweep, 0)
		case nodeSpace:
			s.tree.change(k[1:], node{}, true, 0)
		case linkSpace:
			s.links.change(k[1], k[2:], link{})
		}
	})
}

// settleLookups publishes the rows that have a pointer, if their values have changed.
func (s *settler) settleLookups(pointer, cursor []byte) []byte {
	prefix := key(pointerSpace, pointer, nil)
	return s.budget.scan(s.store, prefix, after(prefix), cursor, func(k, _ []byte) {
		s.budget.spend(0)
		s.settleRow(k[len(prefix):], false)
	})
}

// retryOversized publishes those of the rows set aside that fit now.
func (s *settler) retryOversized(cursor []byte) []byte {
	prefix := key(oversizeSpace)
	return s.budget.scan(s.store, prefix, after(prefix), cursor, func(k, _ []byte) {
		s.budget.spend(0)
		rowKey := k[len(prefix):]
		s.arrays.update(rowKey)
		s.settleRow(rowKey, false)
	})
}

// settleRow publishes a row under the home that it names, and with the values that it points at, if any of that is new.
func (s *settler) settleRow(rowKey []byte, arraysChanged bool) {
	r, found := s.rows.get(rowKey)
	if !found {
		return
	}
	switch {
	case r.setAside && s.deferred.has(rowKey):
		return // Its next change will try again.
	case r.setAside:
		s.lookups.fill(&r)
		// The columns that have been dropped since must not count toward its size.
		r.body, r.inexact = s.planner.appendBody(nil, &r), slices.Clone(s.planner.inexact(&r))
		r.layout = s.planner.layout()
	case !r.unpublished && !s.deferred.has(rowKey):
		lookupsChanged := s.lookups.fill(&r)
		if lookupsChanged || arraysChanged {
			r.unpublished, r.op, r.lsn = true, event.Update, 0
		}
	}
	if r.unpublished || !bytes.Equal(r.home, r.publishedHome) {
		s.publisher.publish(rowKey, &r, s.homes.settledPath(r.home))
		s.rows.put(rowKey, &r)
	}
}
