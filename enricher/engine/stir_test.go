package engine

import (
	"testing"

	"treeline/pkg/event"
)

// TestRowsThatReturnHaveNewVersions takes namespace 3 from 1 to 2 and back, in ways that let the engine see no move.
// The row of its child 4 has to be newer than the mark in between, at which another table may stand.
func TestRowsThatReturnHaveNewVersions(t *testing.T) {
	for _, test := range []struct {
		name             string
		paths, compacted bool
	}{
		{"a view, within a round", false, false}, {"the paths, within a round", true, false},
		{"a view, behind compaction", false, true}, {"the paths, behind compaction", true, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newRun(t, scenario{paths: test.paths}, 1)
			commit := func(into *table, id int, row tuple) {
				r.db.put(into, id, row)
				r.db.history = append(r.db.history, r.db.model())
			}
			r.db.finish()
			for id, row := range []tuple{{}, {}, {parentColumn: "1"}, {parentColumn: "3"}} {
				commit(r.db.namespaces, id+1, row)
			}
			r.db.blurred = r.db.now() + 9 // The model has no record of the next write.
			commit(r.db.issues, 4, tuple{homeColumn: "4"})
			settle := func() event.Version {
				r.db.mark(true)
				r.drain()
				return r.versionOf(4)
			}
			before := settle()

			commit(r.db.namespaces, 3, tuple{parentColumn: "1"})
			if got := settle(); got != before {
				t.Fatalf("the row was published again, at %d, although nothing moved", got)
			}

			commit(r.db.namespaces, 3, tuple{parentColumn: "2"})
			r.db.mark(test.compacted) // A mark that promises nothing makes no cut.
			away := r.db.clock
			commit(r.db.namespaces, 3, tuple{parentColumn: "1"})
			r.db.mark(true)
			for _, log := range r.db.namespaces.log {
				if test.compacted {
					compact(log, len(log))
				}
			}
			returned := settle()
			if returned <= away {
				t.Fatalf("the row has version %d, but was elsewhere at %d", returned, away)
			}

			commit(r.db.namespaces, 3, tuple{parentColumn: "1"})
			if got := settle(); got != returned {
				t.Fatalf("the row was published once more, at %d", got)
			}
		})
	}
}

// versionOf returns that of the last record with a row's values.
func (r *run) versionOf(id int) (version event.Version) {
	for _, record := range r.topic[event.Partition(rowKey(id), 2)] {
		schema, e := r.decode(record)
		if e.HasRow() && e.Op != event.Delete && number(r.table.read(r.t, stored{schema: schema, row: e.Row})[idColumn]) == id {
			version = e.Version
		}
	}
	return version
}
