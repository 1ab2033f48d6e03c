// Package follower is the enricher's logic for one shortcut. It reads a view's topic, and remembers what each row has
// given to the shortcut, so that it can take that back when the row changes. Like the engine, it does no I/O of its own.
//
// Records that must not be seen apart are tied: a row's tombstone under its old sort key to the row, and all the counts
// that some rows have changed to each other. So a row is never in a shortcut twice or not at all.
package follower

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
)

// Setup is what a Follower is opened with.
type Setup struct {
	Config   *config.Config
	Shortcut config.Shortcut
	// Input is the view's topic. There is a queue for each of its partitions.
	Input, Output port.Topic
	// Request is the last request to rebuild the shortcut.
	Request event.RequestID
	// Now puts a rebuilt shortcut's versions above the last one's, also when the state was lost.
	Now event.Time
}

// Follower is not safe for concurrent use.
type Follower struct {
	Setup
	port.Status
	// Progress is saved by Save.
	Progress Progress

	store port.Store
	plan  plan
	out   writer
	// keeper is nil until the view's newest schema is known. view is that schema, less what has been excluded since.
	keeper   keeper
	view     *event.Schema
	key      []int // the indexes of the primary key in view
	decoders map[event.SchemaID]*decoder

	// marks has each queue's last mark that promised something, and passed the version of the last that was passed on.
	marks  []event.Event
	passed event.Sequence

	recordKey, rowKey []byte
}

// A keeper fills one kind of shortcut.
type keeper interface {
	// change takes a row's new values, or nil if it is gone. rowKey is where the store has what the row gave before.
	change(rowKey, recordKey []byte, row []column.Field, ev *event.Event)
	// flush publishes what it has held back.
	flush()
}

// stepBudget bounds the bytes that a Step takes of each queue.
var stepBudget = 256 << 10

// Step does a bounded amount of work, and reports whether more can be done without new records.
func (f *Follower) Step(queues []port.Queue) (more bool, err error) {
	f.Sated = false
	for i, q := range queues {
		spent := 0
		for _, value, ok := q.Peek(); ok; _, value, ok = q.Peek() {
			if spent >= stepBudget {
				f.Sated = true
				break
			}
			f.Progress.Peeked(q)
			switch err := f.take(i, value); {
			case errors.Is(err, avro.ErrCorrupt), errors.Is(err, event.ErrUnknownSchema):
				f.Progress.Gaps[i] = event.Lost
			case err != nil, f.Rebuilt:
				return false, err
			}
			q.Take()
			spent += len(value) + 200
		}
	}
	if f.keeper == nil {
		return f.Sated, f.endScouting()
	}
	f.passMark()
	return f.Sated, nil
}

func (f *Follower) take(queue int, value []byte) error {
	ev, err := event.Decode(value)
	if err != nil {
		return err
	}
	s, err := f.decoder(ev.Schema)
	if err != nil || f.keeper == nil || f.Rebuilt {
		return err
	}
	f.Progress.Gaps[queue] = f.Progress.Gaps[queue].After(&ev, s.epoch)
	switch {
	case s.toView == nil: // its epoch is over
	case ev.Op == event.Mark && ev.AsOf != 0:
		f.marks[queue] = ev
	case ev.IsTrace(): // its move came before it, or else a later record of the row has replaced that move
	case ev.HasRow():
		return f.change(&ev, s)
	}
	return nil
}

func (f *Follower) change(ev *event.Event, s *decoder) error {
	row, err := s.toView.Row(ev.Row)
	if err != nil {
		return err
	}
	if row[0].IsNull() || len(row[0].Bytes()) == 0 {
		return nil // a repair's tombstone, for a row that someone else has put into the view's table
	}
	f.recordKey = f.recordKey[:0]
	for _, i := range f.key {
		f.recordKey = append(f.recordKey, row[i]...)
	}
	f.rowKey = port.AppendOrdered(append(f.rowKey[:0], rowSpace), f.recordKey, f.Input.Partitions)
	if ev.Op == event.Delete {
		row = nil
	}
	ev.Inexact = s.toView.Inexact(ev.Inexact)
	f.keeper.change(f.rowKey, f.recordKey, row, ev)
	return nil
}

// passMark passes on the last mark that all queues have come to.
func (f *Follower) passMark() {
	least := slices.MinFunc(f.marks, func(a, b event.Event) int { return cmp.Compare(a.Passed, b.Passed) })
	if least.Passed <= f.passed || f.Progress.FirstGap() >= 0 || f.Progress.InHistory() {
		return
	}
	f.Progress.PassedMark()
	f.keeper.flush()
	f.out.mark(least.AsOf, least.Passed)
	// No answer's asOf gains by a commit before the marks' time moves on, and each commit makes a part that queries have to read.
	f.Gathering = f.Gathering && least.AsOf == f.AsOf
	f.AsOf, f.passed = least.AsOf, least.Passed
}

// Trouble says what keeps the shortcut from passing marks on, if anything does.
func (f *Follower) Trouble() control.Report {
	i := f.Progress.FirstGap()
	if i < 0 || f.keeper == nil {
		return control.Report{}
	}
	view := f.Shortcut.View.Name
	cause := fmt.Sprintf("records of topic %s, partition %d were deleted or damaged before %s had read them", f.Config.ViewTopic(view), i, f.Shortcut.Name)
	return control.GapReport(cause, view, f.marks[i].AsOf)
}
