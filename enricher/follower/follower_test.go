package follower

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/shortcut"
)

// table is a shortcut as ClickHouse would hold it, if the consumer ended a batch wherever it may.
type table struct {
	epoch event.Epoch
	// rows is by partition and key, since each partition may be on another shard.
	rows    map[string]row
	version event.Version
	// promised has the AsOf of each partition's last mark, and tied says that its last record was tied to the next.
	promised [partitions]event.Time
	tied     [partitions]bool
}

func (t *table) take(w *world, r record) {
	ev, err := event.Decode(r.value)
	w.must(err)
	schema := w.schemas[ev.Schema]
	if ev.Version <= t.version || schema.Epoch < t.epoch {
		w.Fatalf("version %d of epoch %d follows %d of %d", ev.Version, schema.Epoch, t.version, t.epoch)
	}
	if schema.Epoch > t.epoch {
		*t = table{epoch: schema.Epoch, rows: map[string]row{}}
	}
	t.version, t.tied[r.partition] = ev.Version, ev.Tied
	if ev.Op == event.Mark {
		t.promised[r.partition] = max(t.promised[r.partition], ev.AsOf)
		return
	}
	fields, err := schema.Split(nil, ev.Row)
	w.must(err)
	values, key := row{}, ""
	for i, c := range schema.Columns {
		if !fields[i].IsNull() {
			values[c.Name] = string(c.Type.AppendText(nil, fields[i]))
		}
		if c.Key > 0 && c.Type.Kind == column.Bytes {
			key += string(fields[i].Bytes())
		} else if c.Key > 0 {
			key += values[c.Name] + " "
		} else if ev.Op == event.Delete && !fields[i].IsNull() {
			w.Fatalf("a tombstone keeps %s", c.Name)
		}
	}
	if key += fmt.Sprint(r.partition); ev.Op == event.Delete {
		delete(t.rows, key)
	} else {
		t.rows[key] = values
	}
	if !slices.Contains(t.tied[:], true) && !slices.Contains(t.promised[:], 0) {
		t.checkWhole(w)
	}
}

// checkWhole looks for a row that is there twice, or a lasting one that is not there.
func (t *table) checkWhole(w *world) {
	times, grains := [ids]int{}, [2]int{}
	for _, r := range t.rows {
		times[number(r["id"])]++
		grains[number(r[shortcut.Grain])] += number(r[shortcut.Count])
	}
	if w.setup.Shortcut.Order != nil && (slices.Max(times[:]) > 1 || slices.Contains(times[:lasting], 0)) {
		w.Fatalf("the order has its rows %v times", times)
	}
	if w.setup.Shortcut.Order == nil && (grains[0] != grains[1] || grains[0] < lasting || grains[0] > ids) {
		w.Fatalf("the grains count %v rows", grains)
	}
}

func number(text string) int { n, _ := strconv.Atoi(text); return n }

func isHidden(r row) bool { return strings.HasPrefix(r["hidden"], "t") }

func describe(r row) string {
	return fmt.Sprint(r[column.ViewPath], r["id"], " ", r["state"], " ", r["owner"], " ", r["hidden"] != "", isHidden(r), " ", r["day"], " ", r["amount"])
}

func (w *world) checkOrder() {
	var got, want []string
	for _, key := range slices.Sorted(maps.Keys(w.table.rows)) {
		got = append(got, describe(w.table.rows[key]))
	}
	root := func(r row) string { return strings.SplitAfter(r[column.ViewPath], "/")[0] }
	for _, r := range slices.SortedFunc(maps.Values(w.rows), func(a, b row) int {
		return cmp.Or(cmp.Compare(root(a), root(b)), cmp.Compare(b["day"], a["day"]), number(b["id"])-number(a["id"]))
	}) {
		want = append(want, describe(r))
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the order has\n%q, want\n%q", got, want)
	}
}

func (w *world) checkCounts() {
	type tally struct{ count, sum int }
	got, want := map[string]tally{}, map[string]tally{}
	for _, r := range w.table.rows {
		group := r[shortcut.Grain] + describe(r)
		if _, twice := got[group]; twice {
			w.Fatalf("group %s is there twice", group)
		}
		got[group] = tally{number(r[shortcut.Count]), number(r[shortcut.SumOf(column.Column{ID: 6})])}
	}
	for _, r := range w.rows {
		for grain := range 2 {
			group := row{column.ViewPath: r[column.ViewPath], "state": r["state"], "hidden": r["hidden"]}
			if isHidden(r) {
				group["owner"] = r["owner"]
			}
			if grain == 1 && r["day"] != "" {
				group["day"] = r["day"][:8] + "01"
			}
			name := strconv.Itoa(grain) + describe(group)
			want[name] = tally{want[name].count + 1, want[name].sum + number(r["amount"])}
		}
	}
	if !maps.Equal(got, want) {
		w.Fatalf("the counts have\n%v, want\n%v", got, want)
	}
}

// settle sends a mark, and expects the table to be the view's once it has that mark.
func (w *world) settle() {
	asOf := event.Time(w.tick())
	w.mark(asOf)
	for !w.step(20) {
	}
	w.commit()
	if w.table.promised != [partitions]event.Time{asOf, asOf} {
		w.Fatalf("the marks are %v, want %d", w.table.promised, asOf)
	}
	if view := w.schemas[w.view].Epoch; w.table.epoch < view {
		w.Fatalf("the epoch is %d, before the view's %d", w.table.epoch, view)
	}
	if w.setup.Shortcut.Order != nil {
		w.checkOrder()
	} else {
		w.checkCounts()
	}
}

// TestModel changes a view at random, through crashes, compaction, DDL and rebuilds.
func TestModel(t *testing.T) {
	defer func(step, flush int) { stepBudget, maxChangeBytes = step, flush }(stepBudget, maxChangeBytes)
	stepBudget, maxChangeBytes = 1000, 1500
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed, int(seed%2))
			for range 400 {
				switch n := w.IntN(200); {
				case n < 100:
					w.change(w.IntN(ids))
				case n < 110:
					w.mark(event.Time(w.tick()))
				case n < 160:
					w.step(4)
				case n < 180:
					w.commit()
				case n < 190:
					w.crash()
				case n < 195:
					w.settle()
				case n < 197:
					w.addColumn()
				case n == 197:
					w.beginEpoch()
				case n == 198:
					w.setup.Request = event.RequestID(w.tick())
					w.crash()
				default:
					w.committed, w.clock = store{}, max(w.clock, w.table.version)
					w.crash()
				}
			}
			w.settle()
		})
	}
}

func TestDamagedRecordStopsTheMarks(t *testing.T) {
	w := newWorld(t, 1, 0)
	w.settle()
	before := w.table.promised
	w.input[1] = append(w.input[1], []byte("damaged"))
	w.mark(event.Time(w.tick()))
	for !w.step(20) {
	}
	w.commit()
	if trouble := w.follower.Trouble().Text; w.table.promised != before || !strings.Contains(trouble, "partition 1") {
		t.Fatalf("the marks went from %v to %v, and the report is %q", before, w.table.promised, trouble)
	}
	w.beginEpoch()
	w.settle()
}

// TestCountsOfRowsThatReturn sends a row again with the same values. Its tallies go out only if it may have been under another path.
func TestCountsOfRowsThatReturn(t *testing.T) {
	for _, test := range []struct {
		name          string
		ev            event.Event
		folded, again bool
	}{
		{"an update", event.Event{Op: event.Update}, false, false},
		{"an update behind compaction", event.Event{Op: event.Update}, true, true},
		{"a move", event.Event{Op: event.Update, OldPath: []byte("9/")}, false, true},
		{"published again", event.Event{Op: event.Read}, false, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t, 1, 1)
			w.settle()
			last, err := event.Decode(w.input[0][w.latest[0]])
			w.must(err)
			if test.folded {
				w.input[0] = append(w.input[0], nil)
			}
			ev := test.ev
			ev.Schema, ev.Version, ev.Row = w.view, w.tick(), last.Row
			w.input[0] = append(w.input[0], ev.Append(nil))
			w.mark(event.Time(w.tick()))
			for !w.step(20) {
			}
			if again := len(w.output) > partitions; again != test.again { // Each partition gets a mark.
				t.Fatalf("%d records went out", len(w.output))
			}
			w.settle()
		})
	}
}
