package engine

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/config"
	"treeline/pkg/event"
)

// input says what a queue is.
type input struct {
	queue     int
	table     config.TableName
	partition int32
	// context says that the table is part of the view's context. It may have the view's rows too.
	context bool
	// makesFront says that it is also from the tree's source.
	makesFront bool
}

func listInputs(setup *Setup) (inputs []input) {
	context := setup.Config.Context(setup.View)
	for i, table := range setup.Config.Inputs(setup.View) {
		for partition := range setup.Inputs[i].Partitions {
			if !setup.Reads(i, partition) {
				continue
			}
			isContext := slices.Contains(context, table)
			inputs = append(inputs, input{len(inputs), table, partition, isContext, isContext && table.Source == setup.Config.TreeSource()})
		}
	}
	return inputs
}

// front is the last mark at which the context was whole. Only the reader sets it.
type front struct {
	version event.Version
	asOf    event.Time
	// The context follows the rows' changes up to reach, and the readings of rows up to passed. Both count in the rows' source.
	reach  event.Version
	passed event.Sequence
}

// sequence is the front's position in the producer's order.
func (f *front) sequence() event.Sequence { return event.Sequence(f.version) }

// The reader decides which queue may be read, and how far. It takes a change
// of a row only while all of the context stands at a front that follows the change.
type reader struct {
	progress *Progress
	budget   *budget
	planner  *planner
	marks    *pendingMarks
	router   *router
	updater  *updater
	settler  *settler
	// span is nil unless the inputs are from several sources.
	span *spanReader

	inputs []input
	front  *front
	// seen is the last source time that each queue's marks have had.
	seen []event.Time
	// turn is the queue to read first.
	turn int
}

// read brings the context to a front and the rows up to that, and makes a cut if all
// queues then stand at the same mark. It reports whether it got anywhere.
func (r *reader) read(queues []port.Queue) (advanced bool) {
	spent := r.budget.spent
	heads := make([]event.Event, len(queues))
	switch {
	case !r.readContext(queues, heads):
	case r.span != nil:
		r.span.read(queues, heads)
	// Sweeps do not wait for the cut, since the context is not whole until they are done.
	case r.settler.drain(sweepJob) && r.readRows(queues, heads) && r.updater.releaseDeferred():
		r.skipMarks(queues, heads, r.front.version)
		if asOf := r.cut(heads); asOf != 0 {
			r.marks.add(asOf, r.front.sequence())
		}
	}
	return r.budget.spent > spent
}

// readContext reports whether its queues stand at one mark, and are whole there. Otherwise it skips the marks that cannot
// become a front: half a tree would send rows to 0/, and a link that should be gone could show a row to the wrong viewer.
func (r *reader) readContext(queues []port.Queue, heads []event.Event) bool {
	var newest event.Event
	oldest, whole := event.Version(math.MaxInt64), true
	for i := range r.inTurn(func(in input) bool { return in.makesFront || r.planner.binding == nil }) {
		heads[i] = r.readQueue(i, queues[i], func(*event.Event) bool { return false })
		if heads[i].Version > newest.Version {
			newest = heads[i]
		}
		oldest = min(oldest, heads[i].Version)
		whole = whole && heads[i].AsOf != 0 && r.progress.Gaps[i] == 0
	}
	switch {
	case r.budget.exhausted(), r.planner.binding == nil:
	case oldest < newest.Version: // Another queue was not sent these marks, or has lost them to compaction.
		r.skipMarks(queues, heads, newest.Version-1)
	case !whole:
		r.skipMarks(queues, heads, newest.Version)
	default:
		*r.front = front{version: newest.Version, asOf: newest.AsOf, reach: newest.Version, passed: newest.Passed}
		return true
	}
	return false
}

// readRows reports whether its queues have all come to the front's mark. If one needs a later front, it skips this one.
func (r *reader) readRows(queues []port.Queue, heads []event.Event) bool {
	// A load rests until the stream has passed it, so its rows can wait in the queue.
	tooNew := func(ev *event.Event) bool {
		return ev.Version > r.front.version || ev.Op == event.Read && ev.Needs > r.front.passed
	}
	arrived, beyond := true, false
	for i := range r.inTurn(func(in input) bool { return !in.context }) {
		head := r.readToMark(i, queues[i], tooNew, func(mark *event.Event) bool { return mark.Version >= r.front.version })
		heads[i] = head
		arrived = arrived && head.Op == event.Mark
		beyond = beyond || tooNew(&head)
	}
	if r.budget.exhausted() || r.planner.binding == nil {
		return false
	}
	if beyond {
		r.skipMarks(queues, heads, r.front.version)
	}
	return arrived && !beyond
}

// inTurn yields some of the queues until the budget is spent. The next one is then the first to be read, so that none starves.
func (r *reader) inTurn(wanted func(input) bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := range r.inputs {
			i := (r.turn + n) % len(r.inputs)
			if !wanted(r.inputs[i]) {
				continue
			}
			if !yield(i) || r.budget.exhausted() {
				r.turn = i + 1
				return
			}
		}
	}
}

// skipMarks takes the marks that the queues stand at, up to a version.
func (r *reader) skipMarks(queues []port.Queue, heads []event.Event, upTo event.Version) {
	for i, head := range heads {
		if head.Op == event.Mark && head.Version <= upTo {
			queues[i].Take()
			r.budget.spend(0)
		}
	}
}

// readToMark is readQueue, but it takes the marks that are not far enough.
func (r *reader) readToMark(i int, q port.Queue, tooNew, farEnough func(*event.Event) bool) event.Event {
	head := r.readQueue(i, q, tooNew)
	for head.Op == event.Mark && !farEnough(&head) {
		q.Take()
		r.budget.spend(0)
		head = r.readQueue(i, q, tooNew)
	}
	return head
}

// readQueue returns the mark, or the event that is too new, at which the queue has stopped, or else a zero Event.
func (r *reader) readQueue(i int, q port.Queue, tooNew func(*event.Event) bool) event.Event {
	ev := new(event.Event)
	for !r.budget.exhausted() {
		key, value, ok := q.Peek()
		if !ok {
			break
		}
		r.progress.Peeked(q)
		var d *decoder
		var err error
		*ev, err = event.Decode(value)
		if err == nil {
			d, err = r.planner.decoder(ev.Schema, r.inputs[i].table)
		}
		if r.budget.exhausted() {
			break // The schema has started a rebuild.
		}
		if err == nil {
			counts := !d.void && r.planner.binding != nil
			if counts && tooNew(ev) {
				return *ev
			}
			r.progress.Gaps[i] = r.progress.Gaps[i].After(ev, d.Epoch)
			r.seen[i] = cmp.Or(ev.AsOf, r.seen[i])
			if counts && ev.Op == event.Mark {
				return *ev
			}
			if counts {
				err = r.router.route(r.inputs[i], d, key, ev)
			}
		}
		if errors.Is(err, avro.ErrCorrupt) || errors.Is(err, event.ErrUnknownSchema) {
			r.progress.Gaps[i] = event.Lost
		} else if err != nil {
			r.budget.fail(err)
			break
		}
		r.budget.spend(len(value))
		q.Take()
	}
	return event.Event{}
}

// cut hands the round to the settler. It takes the mark that each queue has come to, and returns the time that the view can vouch for, or 0.
func (r *reader) cut(marks []event.Event) event.Time {
	r.progress.Settling = true
	r.progress.PassedMark()
	r.progress.Cut = r.front.sequence()
	asOf := r.front.asOf
	for _, m := range marks {
		asOf = min(asOf, m.AsOf)
	}
	if r.progress.FirstGap() >= 0 || r.progress.InHistory() {
		return 0
	}
	return asOf
}

// seenByAll returns the source time that every queue has come to.
func (r *reader) seenByAll() event.Time { return slices.Min(r.seen) }
