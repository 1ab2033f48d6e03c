package engine

import (
	"bytes"
	"slices"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// Bound reports whether the view has the columns that it needs. Repair needs that.
func (e *Engine) Bound() bool { return e.binding != nil }

// Repair publishes a row again where it was last published, and a tombstone at each other path
// that ClickHouse has it under, with versions from cause up. It changes no row of the state.
func (e *Engine) Repair(asked control.RepairRow, cause event.Version) {
	if asked.Fields(e.plan.Bodies[len(e.plan.Bodies)-1]) == nil {
		return // the key has changed since, and the view was rebuilt
	}
	rowKey := e.appendOrdered(nil, asked.Key)
	r, _ := e.row(rowKey)
	if r.held {
		return // it is about to be published
	}
	stale := slices.DeleteFunc(slices.Clone(asked.Paths), func(path []byte) bool { return bytes.Equal(path, r.path) })
	if len(r.path) > 0 && (len(stale) == 0 || e.pathsOnly()) {
		e.emit(rowKey, &r, event.Event{Op: event.Read, Version: e.next(cause)})
		return
	}
	for _, path := range stale {
		e.next(cause) // the version before a move's is its tombstone's
		if len(r.path) > 0 && len(path) > 0 {
			e.emit(rowKey, &r, event.Event{Op: event.Read, Version: e.next(cause), OldPath: path})
		} else {
			e.emitTombstone(rowKey, path, event.Event{Version: e.next(cause)})
		}
	}
}
