package engine

import (
	"errors"
	"fmt"
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/control"
	"treeline/pkg/event"
)

// read takes records from each queue up to its next mark, and makes a cut
// if all then stand at the same one. It reports whether it got anywhere.
func (e *Engine) read(queues []Queue) (advanced bool) {
	marks := make([]event.Event, len(queues))
	var newest event.Version
	for n := range queues {
		i := (e.turn + n) % len(queues)
		spent := e.spent
		marks[i] = e.readQueue(i, queues[i])
		advanced, newest = advanced || e.spent > spent, max(newest, marks[i].Version)
		if e.exhausted() {
			e.turn = i + 1
			return true
		}
	}

	aligned := newest > 0
	for i, m := range marks {
		if m.Version != 0 && m.Version < newest { // compaction has taken this mark from another queue
			queues[i].Take()
			advanced = true
		}
		aligned = aligned && m.Version == newest
	}
	if aligned {
		for _, q := range queues {
			q.Take()
		}
		e.spend(0)
		e.cut(marks)
	}
	return advanced || aligned
}

// readQueue returns the mark that the queue has come to, which it leaves there, or a zero Event.
func (e *Engine) readQueue(i int, q Queue) event.Event {
	for !e.exhausted() {
		key, value, ok := q.Peek()
		if !ok {
			break
		}
		ev, err := event.Decode(value)
		var s *source
		if err == nil {
			s, err = e.source(ev.Schema, e.inputs[i].table)
		}
		if e.exhausted() {
			break // the schema has started a rebuild
		}
		if err == nil {
			e.Progress.Gaps[i], e.seen[i] = e.Progress.Gaps[i].After(&ev, s.Epoch), max(e.seen[i], ev.AsOf)
			if ev.Op == event.Mark && !s.void && e.binding != nil {
				return ev
			}
			if !s.void && e.binding != nil {
				err = e.apply(e.inputs[i], s, key, &ev)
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
		return nil
	}
	fields, err := s.toNewest.Row(ev.Row)
	if err != nil {
		return err
	}
	deleted := ev.Op == event.Delete
	e.newKey = e.appendOrdered(e.newKey[:0], recordKey)
	if in.table == b.Namespaces {
		e.changeNode(nodeID(nil, namespaceNode, b.ID, fields), e.namespace(at, fields), deleted)
	}
	if b.Via != nil && in.table == b.Via.Table {
		e.changeNode(nodeID(nil, viaNode, b.Via.ID, fields), node{stamp: at, parent: nodeID(nil, namespaceNode, b.Via.Namespace, fields)}, deleted)
	}
	for i := range b.Arrays {
		if in.table == b.Arrays[i].Table {
			e.changeLink(byte(i), e.newKey, e.link(&b.Arrays[i], at, fields, deleted))
		}
	}
	if in.table == b.Rows && deleted {
		e.removeRow(e.newKey, ev.Version, ev.LSN)
	} else if in.table == b.Rows {
		e.changeRow(e.newKey, e.newRow(at, ev, s, fields))
	}
	return nil
}

// cut begins to apply what the round has gathered. While the hierarchy is
// not whole the round goes on instead, since half a tree would send rows to 0/.
func (e *Engine) cut(marks []event.Event) {
	asOf := marks[0].AsOf
	for i, m := range marks {
		if e.Progress.Gaps[i] != 0 {
			m.AsOf = 0
		}
		if table := e.inputs[i].table; m.AsOf == 0 && (table == e.binding.Namespaces || e.binding.Via != nil && table == e.binding.Via.Table) {
			return
		}
		if asOf = min(asOf, m.AsOf); i < len(e.Progress.History) && e.Progress.Offsets[i] < e.Progress.History[i] {
			asOf = 0
		}
	}
	e.Progress.Settling, e.Progress.Cut = true, marks[0].Version
	e.promises = append(e.promises, promise{e.Progress.Round, asOf})
}

// Trouble says what keeps the view from passing marks on, if anything does.
func (e *Engine) Trouble() control.Report {
	if _, waiting := errors.AsType[errNoEvents](e.unbound); waiting {
		return control.Report{Text: e.unbound.Error()}
	}
	if e.unbound != nil {
		return control.Report{Text: e.unbound.Error(), AsOf: slices.Min(e.seen)}
	}
	if i := slices.IndexFunc(e.Progress.Gaps, func(g event.Gap) bool { return g != 0 }); i >= 0 {
		in := e.inputs[i]
		cause := fmt.Sprintf("records of topic %s, partition %d were deleted or damaged before view %s had read them", e.Config.TableTopic(in.table), in.partition, e.View.Name)
		return control.GapReport(cause, in.table.String(), e.seen[i])
	}
	return control.Report{}
}
