package engine

import (
	"maps"
	"strconv"
	"strings"
	"testing"

	"treeline/pkg/event"
)

// tightRun returns a settled run in which row 5 has no labels, and has room for about 15.
func tightRun(t *testing.T) *run {
	r := settled(t)
	r.setup.RowLimit = 50
	r.reopen()
	r.db.tight = true
	r.writeIssue(5)
	r.commitAndMark()
	return r
}

func (r *run) writeIssue(id int) {
	rev := strconv.Itoa(int(r.db.clock + 1))
	r.db.written[rev] = write{commit: len(r.db.history)}
	r.db.put(r.db.issues, id, tuple{revColumn: rev})
}

func (r *run) deleteRow(t *table, id int) {
	r.db.forget(t, id)
	r.db.publish(t, event.Delete, id, tuple{idColumn: strconv.Itoa(id)})
}

// addLinks gives a row 100 links, with so many distinct labels.
func (r *run) addLinks(target, labels int) {
	for i := range 100 {
		r.db.put(r.db.links, 100+i, tuple{targetColumn: strconv.Itoa(target), labelColumn: strconv.Itoa(i % labels), kindColumn: "1"})
	}
}

func (r *run) commitAndMark() {
	r.db.history = append(r.db.history, r.db.model())
	r.db.mark(true)
	r.drain()
}

func TestAnOversizedRowIsSetAsideUntilItFits(t *testing.T) {
	for name, remedy := range map[string]func(*run){
		"fewer labels":   func(r *run) { r.addLinks(5, 2) },
		"links move on":  func(r *run) { r.addLinks(1000, 100) },
		"row is deleted": func(r *run) { r.deleteRow(r.db.issues, 5) },
		"higher limit":   func(r *run) { r.setup.RowLimit = 1000; r.reopen() },
	} {
		t.Run(name, func(t *testing.T) {
			r := tightRun(t)
			before, published := r.db.now(), r.table.live(t, 5)
			r.addLinks(5, 100)
			r.writeIssue(5)
			r.writeIssue(6)
			r.commitAndMark()
			r.reopen()
			r.commitAndMark()

			if got := r.table.live(t, 5); !maps.Equal(got, published) {
				t.Fatalf("the row is %v, want %v", got, published)
			}
			if got := r.table.live(t, 6); got[revColumn] != r.db.issues.rows[6][revColumn] {
				t.Fatalf("another row is held up at %v", got)
			}
			if got := r.table.promised[0]; got != before {
				t.Fatalf("commit %d is promised, want %d", got, before)
			}
			trouble := r.engine.Trouble()
			if r.engine.SetAside != 1 || trouble.AsOf != r.db.now() || !strings.HasSuffix(trouble.Text, ": id=5") || strings.Contains(trouble.WithoutKeys().Text, "id=") {
				t.Fatalf("%d rows are set aside, with %+v", r.engine.SetAside, trouble)
			}

			remedy(r)
			r.commitAndMark()
			r.checkEnd()
		})
	}
}

func TestGatheringLinksStopsAtTheLimit(t *testing.T) {
	r := tightRun(t)
	r.addLinks(5, 100)
	r.commitAndMark()
	arrays, rowKey := r.engine.settler.arrays, r.engine.planner.appendRowKey(nil, rowKey(5))
	arrays.budget.renew()
	arrays.update(rowKey)
	if read := arrays.budget.spent / operationBytes; read == 0 || read > 40 {
		t.Fatalf("%d of 100 links were read", read)
	}
}

func TestARowsOwnValuesCountTowardTheLimit(t *testing.T) {
	r := tightRun(t)
	r.addLinks(5, 21) // These arrays have 45 bytes, which would fit alone.
	r.commitAndMark()
	if r.engine.SetAside != 1 {
		t.Fatalf("%d rows are set aside", r.engine.SetAside)
	}
}

func TestAReloadedRowMakesUpForTheMoveThatItMissed(t *testing.T) {
	r := tightRun(t)
	r.db.put(r.db.namespaces, 1, tuple{})
	r.db.put(r.db.namespaces, 2, tuple{})
	update := func() {
		rev := strconv.Itoa(int(r.db.clock + 1))
		r.db.written[rev] = write{len(r.db.history), "2"}
		r.db.put(r.db.issues, 5, tuple{revColumn: rev, homeColumn: "2"})
	}
	update()
	r.commitAndMark()

	r.addLinks(5, 100)
	r.db.put(r.db.namespaces, 2, tuple{parentColumn: "1"})
	r.db.history = append(r.db.history, r.db.model())
	update() // These values must never be seen under the old path.
	r.commitAndMark()
	if got := r.table.live(t, 5)[pathColumn]; got != "2/" {
		t.Fatalf("the row that is set aside has moved to %s", got)
	}

	r.addLinks(5, 2)
	r.db.publish(r.db.issues, event.Read, 5, r.db.issues.rows[5])
	r.commitAndMark()
	r.checkEnd()
}
