package engine

import (
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
)

// A record's key is the row's key and its path. So compaction keeps the row where it is, and a tombstone at each path that it has left.

// emit publishes a row. A move is followed by its trace, which takes the place of the values under the old path.
func (e *Engine) emit(rowKey []byte, r *row, ev event.Event) {
	e.outRow = avro.AppendBytes(append(e.outRow[:0], avro.Present), r.path)
	e.outRow, ev.Inexact = e.appendBody(e.outRow, r), r.inexact
	if toPresent := e.toPresent(r.layout); toPresent != nil {
		ev.Inexact = toPresent.Inexact(r.inexact)
	}
	e.outRow = append(e.arrays(e.outRow, rowKey), r.fields...)
	if len(r.texts) > 0 {
		e.outInexact = append(append(e.outInexact[:0], ev.Inexact...), r.texts...)
		ev.Inexact = e.outInexact
	}
	ev.Needs = max(e.frontSequence(), e.Progress.Cut)
	e.write(rowKey, r.path, ev)
	if ev.IsMove() {
		e.emitTombstone(rowKey, ev.OldPath, event.Event{Version: ev.Version - 1, OldPath: ev.OldPath})
	}
}

// toPresent returns what maps a stored body onto the present columns, or nil if it has those.
func (e *Engine) toPresent(layout int) *event.Projection {
	present := len(e.plan.Bodies) - 1
	if layout == present {
		return nil
	}
	if e.oldBodies[layout] == nil {
		e.oldBodies[layout] = event.Project(e.plan.Bodies[layout], e.plan.Bodies[present])
	}
	return e.oldBodies[layout]
}

// appendBody appends a row's body with the present columns.
func (e *Engine) appendBody(dst []byte, r *row) []byte {
	toPresent := e.toPresent(r.layout)
	if toPresent == nil {
		return append(dst, r.body...)
	}
	fields, err := toPresent.Row(r.body)
	if err != nil {
		e.fail(err)
	}
	for _, f := range fields {
		dst = append(dst, f...)
	}
	return dst
}

// emitTombstone publishes a delete, with no value but the path and the key.
func (e *Engine) emitTombstone(rowKey, path []byte, ev event.Event) {
	columns := e.plan.Output.Columns[1:]
	e.outFields = slices.Grow(e.outFields[:0], len(columns))[:len(columns)]
	for i := range e.outFields {
		e.outFields[i] = column.Null
	}
	e.outKey = appendRecordKey(e.outKey[:0], rowKey)
	recordKey := avro.NewReader(e.outKey)
	for _, i := range e.key {
		e.outFields[i] = columns[i].Type.Cut(&recordKey)
	}
	e.outRow = avro.AppendBytes(append(e.outRow[:0], avro.Present), path)
	for _, f := range e.outFields {
		e.outRow = append(e.outRow, f...)
	}
	ev.Op = event.Delete
	e.write(rowKey, path, ev)
}

// write publishes an event with the row in outRow.
func (e *Engine) write(rowKey, path []byte, ev event.Event) {
	e.outKey = appendRecordKey(e.outKey[:0], rowKey)
	partition := event.Partition(e.outKey, e.Output.Partitions)
	if !e.pathsOnly() {
		e.outKey = append(e.outKey, path...)
	}
	ev.Schema, ev.Row = e.schemaID, e.outRow
	e.outValue = ev.Append(e.outValue[:0])
	e.out.Emit(partition, e.outKey, e.outValue)
	e.spend(len(e.outValue))
}
