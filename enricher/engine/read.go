package engine

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/control"
	"treeline/pkg/event"
)

// read brings the context to a front and the rows up to that, and makes a cut if all
// queues then stand at the same mark. It reports whether it got anywhere.
func (e *Engine) read(queues []port.Queue) (advanced bool) {
	spent, heads := e.spent, make([]event.Event, len(queues))
	// Sweeps do not wait for the cut, since the context is not whole until they are done.
	if e.readContext(queues, heads) && e.drain(sweepJob) && e.readRows(queues, heads) && e.release() {
		e.skip(queues, heads, e.front.Version)
		e.cut(heads)
	}
	return e.spent > spent
}

// readContext reports whether its queues stand at one mark, and are whole there. Otherwise it skips the marks that cannot
// become a front: half a tree would send rows to 0/, and a link that should be gone could show a row to the wrong viewer.
func (e *Engine) readContext(queues []port.Queue, heads []event.Event) bool {
	var newest event.Event
	oldest, whole := event.Version(math.MaxInt64), true
	for i := range e.inTurn(func(in input) bool { return in.context || e.binding == nil }) {
		heads[i] = e.readQueue(i, queues[i], func(*event.Event) bool { return false })
		if heads[i].Version > newest.Version {
			newest = heads[i]
		}
		oldest, whole = min(oldest, heads[i].Version), whole && heads[i].AsOf != 0 && e.Progress.Gaps[i] == 0
	}
	switch {
	case e.exhausted(), e.binding == nil:
	case oldest < newest.Version: // another queue was not sent these marks, or has lost them to compaction
		e.skip(queues, heads, newest.Version-1)
	case !whole:
		e.skip(queues, heads, newest.Version)
	default:
		e.front = newest
		return true
	}
	return false
}

// readRows reports whether its queues have all come to the front's mark. If one needs a later front, it skips this one.
func (e *Engine) readRows(queues []port.Queue, heads []event.Event) bool {
	// A load rests until the stream has passed it, so its rows can wait in the queue.
	tooNew := func(ev *event.Event) bool {
		return ev.Version > e.front.Version || ev.Op == event.Read && ev.Needs > e.front.Passed
	}
	arrived, beyond := true, false
	for i := range e.inTurn(func(in input) bool { return !in.context }) {
		head := e.readQueue(i, queues[i], tooNew)
		for ; head.Op == event.Mark && head.Version < e.front.Version; head = e.readQueue(i, queues[i], tooNew) {
			queues[i].Take()
			e.spend(0)
		}
		heads[i], arrived, beyond = head, arrived && head.Op == event.Mark, beyond || tooNew(&head)
	}
	if e.exhausted() || e.binding == nil {
		return false
	}
	if beyond {
		e.skip(queues, heads, e.front.Version)
	}
	return arrived && !beyond
}

// inTurn yields some of the queues until the budget is spent. The next one is then the first to be read, so that none starves.
func (e *Engine) inTurn(wanted func(input) bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := range e.inputs {
			i := (e.turn + n) % len(e.inputs)
			if !wanted(e.inputs[i]) {
				continue
			}
			if !yield(i) || e.exhausted() {
				e.turn = i + 1
				return
			}
		}
	}
}

// skip takes the marks that the queues stand at, up to a version.
func (e *Engine) skip(queues []port.Queue, heads []event.Event, upTo event.Version) {
	for i, head := range heads {
		if head.Op == event.Mark && head.Version <= upTo {
			queues[i].Take()
			e.spend(0)
		}
	}
}

// readQueue returns the mark, or the event that is too new, at which the queue has stopped, or else a zero Event.
func (e *Engine) readQueue(i int, q port.Queue, tooNew func(*event.Event) bool) event.Event {
	for ev := new(event.Event); !e.exhausted(); {
		key, value, ok := q.Peek()
		if !ok {
			break
		}
		var s *source
		var err error
		if *ev, err = event.Decode(value); err == nil {
			s, err = e.source(ev.Schema, e.inputs[i].table)
		}
		if e.exhausted() {
			break // the schema has started a rebuild
		}
		if err == nil {
			counts := !s.void && e.binding != nil
			if counts && tooNew(ev) {
				return *ev
			}
			e.Progress.Gaps[i], e.seen[i] = e.Progress.Gaps[i].After(ev, s.Epoch), cmp.Or(ev.AsOf, e.seen[i])
			if counts && ev.Op == event.Mark {
				return *ev
			}
			if counts {
				err = e.apply(e.inputs[i], s, key, ev)
			}
		}
		if errors.Is(err, avro.ErrCorrupt) || errors.Is(err, event.ErrUnknownSchema) {
			e.Progress.Gaps[i] = event.Lost
		} else if err != nil {
			e.fail(err)
			break
		}
		e.spend(len(value))
		q.Take()
	}
	return event.Event{}
}

// apply gives an event to each part that its table plays in the view.
func (e *Engine) apply(in input, s *source, recordKey []byte, ev *event.Event) error {
	b, at := e.binding, stamp{in.partition, ev.Version}
	if ev.Op == event.Sweep {
		e.planSweeps(in.table, at)
		if truncates := ev.LSN != 0; truncates && (in.table == b.Namespaces || b.Via != nil && in.table == b.Via.Table) {
			e.Progress.Undated = true // a node that is inserted again is never seen to be gone
		}
		if in.table == b.Rows {
			e.admit(in, nil, row{stamp: at, op: ev.Op}, 0)
		}
		return nil
	}
	fields, err := s.toNewest.Row(ev.Row)
	if err != nil {
		return err
	}
	deleted, commit := ev.Op == event.Delete, ev.LSN
	e.newKey = e.appendOrdered(e.newKey[:0], recordKey)
	if in.table == b.Namespaces {
		e.changeNode(nodeID(nil, namespaceNode, b.ID, fields), e.namespace(at, fields), deleted, commit)
	}
	if b.Via != nil && in.table == b.Via.Table {
		e.changeNode(nodeID(nil, viaNode, b.Via.ID, fields), node{stamp: at, parent: nodeID(nil, namespaceNode, b.Via.Namespace, fields)}, deleted, commit)
	}
	for i := range b.Arrays {
		if in.table == b.Arrays[i].Table {
			e.changeLink(byte(i), e.newKey, e.link(&b.Arrays[i], at, fields, deleted))
		}
	}
	for i := range b.Lookups {
		if in.table == b.Lookups[i].Table {
			e.changeLink(byte(len(b.Arrays)+i), e.newKey, e.lookupLink(i, at, ev, s, fields))
		}
	}
	if in.table == b.Rows {
		e.admit(in, e.newKey, e.newRow(at, ev, s, fields), ev.Needs)
	}
	return nil
}

// cut begins to apply what the round has gathered.
func (e *Engine) cut(marks []event.Event) {
	e.Progress.Settling, e.Progress.Cut = true, e.frontSequence()
	asOf := e.front.AsOf
	for _, m := range marks {
		asOf = min(asOf, m.AsOf)
	}
	if asOf != 0 && e.Progress.FirstGap() < 0 && !e.Progress.InHistory() {
		e.promises = append(e.promises, promise{e.Progress.Round, e.Progress.Deferred, asOf, e.frontSequence()})
	}
}

// Trouble says what keeps the view from passing marks on, if anything does.
func (e *Engine) Trouble() control.Report {
	if _, waiting := errors.AsType[errNoEvents](e.unbound); waiting {
		return control.Report{Text: e.unbound.Error()}
	}
	if e.unbound != nil {
		return control.Report{Text: e.unbound.Error(), AsOf: slices.Min(e.seen)}
	}
	if i := e.Progress.FirstGap(); i >= 0 {
		in := e.inputs[i]
		cause := fmt.Sprintf("records of topic %s, partition %d were deleted or damaged before view %s had read them", e.Config.TableTopic(in.table), in.partition, e.View.Name)
		return control.GapReport(cause, in.table.String(), e.seen[i])
	}
	return control.Report{}
}
