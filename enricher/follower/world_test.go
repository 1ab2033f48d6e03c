package follower

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"treeline/enricher/port"
	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
)

const settings = `
tables: [{name: t}]
hierarchy:
  table: t
  parent: parent
  views:
    - name: v
      table: t
      namespace: home
      restricted: {when: hidden, visibility: "owner = {user:Int32}"}
      orders: [day desc]
      counts: {by: [state], month: [day], sum: [amount]}`

// partitions is that of every topic. The rows below lasting are never deleted.
const partitions, ids, lasting = 2, 12, 5

// row has text by column name, and no entry for NULL.
type row map[string]string

// world stands for the view's topic and the task. Only what was saved and committed outlasts a crash.
type world struct {
	*testing.T
	*rand.Rand
	setup    Setup
	follower *Follower

	clock   event.Version
	schemas []*event.Schema
	// view is the schema with which rows are written.
	view event.SchemaID
	rows map[int]row
	// input has nil for a record that compaction has removed. latest has the offset of each row's last record.
	input  [partitions][][]byte
	latest map[int]int

	store, committed store
	output           []record
	table            table
}

type record struct {
	partition int32
	value     []byte
}

func newWorld(t *testing.T, seed uint64, shortcut int) *world {
	c, err := config.Parse([]byte(settings))
	if err != nil {
		t.Fatal(err)
	}
	topic := port.Topic{Partitions: partitions}
	w := &world{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), setup: Setup{Config: c, Shortcut: c.Shortcuts[shortcut], Input: topic, Output: topic}, latest: map[int]int{}, committed: store{}}
	w.beginEpoch()
	w.crash()
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) tick() event.Version { w.clock += 1000; return w.clock }

// beginEpoch rebuilds the view with other rows.
func (w *world) beginEpoch() {
	number := column.Type{Kind: column.Int32}
	columns := []column.Column{
		{ID: -1, Name: column.ViewPath, Key: 1}, {ID: 1, Name: "id", Type: number, Key: 2}, {ID: 2, Name: "state", Type: number}, {ID: 3, Name: "owner", Type: number},
		{ID: 4, Name: "hidden", Type: column.Type{Kind: column.Bool}}, {ID: 5, Name: "day", Type: column.Type{Kind: column.Date}}, {ID: 6, Name: "amount", Type: number},
	}
	w.view, _ = w.Register(&event.Schema{Topic: w.setup.Config.ViewTopic("v"), Epoch: event.Epoch(w.tick()), Revision: event.Revision(w.clock), Columns: columns})
	w.rows = map[int]row{}
	w.mark(0)
	for id := range lasting {
		w.change(id)
	}
}

func (w *world) addColumn() {
	s := *w.schemas[w.view]
	s.Revision, s.Columns = event.Revision(w.tick()), append(slices.Clone(s.Columns), column.Column{ID: len(s.Columns), Name: fmt.Sprint("added", len(s.Columns))})
	w.view, _ = w.Register(&s)
	w.mark(0)
}

func (w *world) mark(asOf event.Time) {
	for p := range w.input {
		mark := event.Event{Schema: w.view, Op: event.Mark, Version: w.tick(), AsOf: asOf, Passed: event.Sequence(asOf)}
		w.input[p] = append(w.input[p], mark.Append(nil))
	}
}

// change gives a row new values, or deletes it.
func (w *world) change(id int) {
	r, op := row{"id": strconv.Itoa(id), column.ViewPath: []string{"1/", "1/2/", "10/"}[w.IntN(3)]}, event.Update
	if id >= lasting && w.IntN(3) == 0 {
		op = event.Delete
		delete(w.rows, id)
	} else {
		w.rows[id] = r
		for _, values := range [][]string{{"state", "1", "2"}, {"owner", "7", "8"}, {"hidden", "t", "f"}, {"day", "1969-12-31", "1970-01-01", "1970-01-31"}, {"amount", "-5", "2147483647"}} {
			if i := w.IntN(len(values)); i > 0 {
				r[values[0]] = values[i]
			}
		}
	}
	ev := event.Event{Schema: w.view, Op: op, Version: w.tick()}
	for _, c := range w.schemas[w.view].Columns {
		if text, present := r[c.Name]; present {
			ev.Row, _ = c.Type.Append(ev.Row, []byte(text))
		} else {
			ev.Row = append(ev.Row, column.Null...)
		}
	}
	log := &w.input[id%partitions]
	if before, written := w.latest[id]; written && id >= lasting && w.IntN(4) == 0 {
		(*log)[before] = nil
	}
	w.latest[id], *log = len(*log), append(*log, ev.Append(nil))
}

// crash opens the follower again from what was committed.
func (w *world) crash() {
	var err error
	w.store, w.output, w.setup.Now = maps.Clone(w.committed), nil, event.Time(w.tick())
	w.follower, err = Open(w.setup, w.store, w)
	w.must(err)
	if w.follower.Rebuilt {
		w.commit()
		w.crash()
	} else if reading := &w.follower.Progress.Reading; reading.History == nil {
		reading.History = []int64{int64(len(w.input[0])), int64(len(w.input[1]))}
	}
}

func (w *world) commit() {
	w.must(w.follower.Save())
	w.committed = maps.Clone(w.store)
	for _, r := range w.output {
		w.table.take(w, r)
	}
	w.output = nil
}

// step lets the follower see up to so many records of each partition, and reports whether it has come to the end of all.
func (w *world) step(records int) (done bool) {
	offsets := w.follower.Progress.Offsets
	var queues []port.Queue
	for p, log := range w.input {
		queues = append(queues, queue{log[:min(len(log), int(offsets[p])+w.IntN(records+1))], &offsets[p]})
	}
	_, err := w.follower.Step(queues)
	w.must(err)
	if w.follower.Rebuilt {
		w.commit()
		w.crash()
		return false
	}
	return w.follower.keeper != nil && int(offsets[0]) == len(w.input[0]) && int(offsets[1]) == len(w.input[1])
}

func (w *world) Emit(partition int32, _, value []byte) {
	w.output = append(w.output, record{partition, slices.Clone(value)})
}

func (w *world) Schema(id event.SchemaID) (*event.Schema, error) { return w.schemas[id], nil }

func (w *world) Register(s *event.Schema) (event.SchemaID, error) {
	w.schemas = append(w.schemas, new(*s))
	return event.SchemaID(len(w.schemas) - 1), nil
}

type queue struct {
	log  [][]byte
	next *int64
}

func (q queue) Peek() (key, value []byte, ok bool) {
	for ; int(*q.next) < len(q.log); q.Take() {
		if value := q.log[*q.next]; value != nil {
			return nil, value, true
		}
	}
	return nil, nil, false
}

func (q queue) Folded() bool { return *q.next > 0 && q.log[*q.next-1] == nil }

func (q queue) Take() { *q.next++ }

type store map[string][]byte

func (s store) Get(key []byte) []byte { return s[string(key)] }
func (s store) Set(key, value []byte) { s[string(key)] = slices.Clone(value) }
func (s store) Delete(key []byte)     { delete(s, string(key)) }
func (s store) Clear()                { clear(s) }

func (s store) Scan(_, _ []byte) iter.Seq2[[]byte, []byte] { panic("a follower reads by key alone") }
