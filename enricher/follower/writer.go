package follower

import (
	"treeline/enricher/port"
	"treeline/pkg/event"
)

// writer gives a shortcut's events their schema and their versions.
type writer struct {
	port.Output
	partitions int32
	schema     event.SchemaID
	counter    *event.Version
	value      []byte
}

// next is never below its cause. The API tells by a row's version that it may have moved.
func (w *writer) next(cause event.Version) event.Version {
	*w.counter = w.counter.Next(cause)
	return *w.counter
}

// write takes an event that has the version of its cause.
func (w *writer) write(partition int32, key []byte, ev event.Event) {
	ev.Schema, ev.Version = w.schema, w.next(ev.Version)
	w.value = ev.Append(w.value[:0])
	w.Emit(partition, key, w.value)
}

func (w *writer) mark(asOf event.Time, passed event.Sequence) {
	for partition := range w.partitions {
		w.write(partition, event.ControlKey(event.Mark), event.Event{Op: event.Mark, AsOf: asOf, Passed: passed})
	}
}
