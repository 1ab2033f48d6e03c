package producer

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/forget"
	"treeline/pkg/kafka"
	"treeline/pkg/tracking"
)

// bench is a producer's parts with no server behind them. It notes what they write.
type bench struct {
	*producer
	tables  []*table
	written []string
}

func (b *bench) Write(topic string, _ int32, key, value []byte) {
	switch e, err := event.Decode(value); {
	case value == nil:
		b.written = append(b.written, "-"+string(key))
	case !strings.HasPrefix(topic, "t") || err != nil:
		b.written = append(b.written, "+"+string(key))
	default:
		b.written = append(b.written, topic+":"+[]string{"insert", "update", "delete", "read", "sweep", "mark"}[e.Op])
	}
}

// newBench has whole tables t0, t1 and so on, each with a key and a value.
func newBench(tables int) *bench {
	b := &bench{}
	for i := range tables {
		name, text := fmt.Sprint("t", i), column.Type{Kind: column.Text}
		schema := event.Schema{Epoch: 1, Revision: 1, Partitions: 1, Columns: []column.Column{{ID: 1, Type: text, Key: 1}, {ID: 2, Type: text}}}
		b.tables = append(b.tables, &table{Table: &tracking.Table{Name: name, Schema: schema}, index: i, role: role{mayRest: true}, output: publisherState{registered: 1, key: []int{0}}})
	}
	s := &startup{Service: Service{Config: &config.Config{Name: "p", MaxRowBytes: 100}, Log: slog.New(slog.DiscardHandler)}, cursor: &cursor{}, stored: &control.Checkpoint{}, brake: &forget.Brake{}}
	b.producer = s.assemble(b.tables)
	b.checkpoint.writer, b.topics.writer, b.publisher.deadLetters.writer = b, b, b
	for _, t := range b.tables {
		b.topics.add(t, kafka.Topic{Name: t.Name}, nil)
	}
	return b
}

func (b *bench) expect(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(b.written, " "); got != want {
		t.Fatalf("wrote %q, want %q", got, want)
	}
	b.written = nil
}

func (b *bench) probe() {
	b.cursor.position.AsOf += 1000
	b.marks.markProbe(b.marks.nextMoment())
}

// submit streams an update. A value of "" is one that the stream leaves out.
func (b *bench) submit(t *testing.T, table int, key, value string) {
	t.Helper()
	cells := []cell{{state: isText, text: []byte(key)}, {state: isText, text: []byte(value)}}
	if value == "" {
		cells[1] = cell{state: isUnknown}
	}
	if err := b.lookups.submit(t.Context(), b.tables[table], event.Update, cells, inside); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyWrittenTablesAreMarked(t *testing.T) {
	b := newBench(2)
	b.probe()
	b.expect(t, "t0:mark t1:mark +heartbeat")
	b.submit(t, 0, "k", "v")
	b.probe()
	b.expect(t, "t0:update t0:mark +rest/t1 +heartbeat")
	b.probe()
	b.probe()
	b.expect(t, "+rest/t0 +heartbeat +heartbeat")
	b.publisher.truncate(b.tables[0])
	b.catalog.reload(b.tables[1], "of a test")
	b.probe()
	b.expect(t, "-rest/t0 t0:sweep t0:mark -rest/t1 t1:mark +heartbeat")
}

func TestInterimMarksGoToCompanions(t *testing.T) {
	b := newBench(3)
	b.tables[0].role.companions = []int{0, 2}
	b.submit(t, 1, "k", "v")
	if b.marks.interimDue() {
		t.Fatal("a table that no view reads asks for an interim mark")
	}
	b.submit(t, 0, "k", "v")
	if !b.marks.interimDue() || b.marks.markInterim(t.Context()) != nil || b.marks.interimDue() {
		t.Fatal("a view's table does not get one interim mark")
	}
	b.expect(t, "t1:update t0:update t0:mark t2:mark")
}

func TestSweepWaitsForRowsSetAside(t *testing.T) {
	b := newBench(1)
	b.submit(t, 0, "k", strings.Repeat("large", 100))
	b.tables[0].Load = tracking.Load{Wanted: true, Since: 1}
	b.loads.finish(b.tables[0])
	b.expect(t, `+t0 "k"`)
	b.submit(t, 0, "k", "small")
	b.expect(t, `t0:update -t0 "k" t0:sweep`)
}

func TestParkedRowsLetOthersPass(t *testing.T) {
	b := newBench(1)
	table := b.tables[0]
	b.parking.restore(table, &control.ParkedPage{Table: "t0", Number: 7, Rows: []control.ParkedRow{{Key: rowKey{[]byte("a")}}}})
	table.Parked = 1
	b.submit(t, 0, "a", "")
	b.submit(t, 0, "b", "")
	b.submit(t, 0, "c", "complete")
	b.expect(t, "")
	if err := b.lookups.completeAll(t.Context()); err != nil {
		t.Fatal(err)
	}
	b.parking.save()
	b.parking.save()
	b.expect(t, "t0:update +parked/8")
	if table.Parked != 2 || table.promise(5) != 0 {
		t.Fatalf("%d rows are parked, and a mark vouches for %d", table.Parked, table.promise(5))
	}
	b.parking.removeFirst(table, 1)
	b.parking.save()
	b.expect(t, "-parked/7")
	b.catalog.reload(table, "of a test")
	b.parking.save()
	b.expect(t, "-parked/8")
}

func TestParkedRowsAreBounded(t *testing.T) {
	b := newBench(2)
	b.parking.add(b.tables[0], event.Update, rowKey{[]byte("a")})
	for i := range maxParkedRows {
		b.parking.add(b.tables[1], event.Update, rowKey{fmt.Append(nil, i)})
	}
	b.parking.enforceBound()
	b.parking.save()
	b.expect(t, "+parked/1")
	if b.tables[0].Load.Wanted || !b.tables[1].reloadAhead() {
		t.Error("the table with the most parked rows should reload, and only that one")
	}
}

func TestEveryTopicIsCheckedInTurn(t *testing.T) {
	b := newBench(3 * idleChecks)
	b.submit(t, 3*idleChecks-1, "k", "v")
	seen := map[string]bool{}
	for round, want := range []int{idleChecks + 1, idleChecks, idleChecks} {
		due := b.topics.toCheck()
		if len(due) != want {
			t.Errorf("round %d checks %d topics, want %d", round, len(due), want)
		}
		for _, topic := range due {
			seen[topic.Name] = true
		}
	}
	if len(seen) != len(b.tables) {
		t.Errorf("%d topics were checked", len(seen))
	}
}

func TestLiveKeys(t *testing.T) {
	live := liveKeys{epoch: 10}
	for _, r := range []struct {
		partition int32
		key       string
		op        event.Op
		version   event.Version
	}{
		{0, "of an earlier epoch", event.Insert, 9}, {0, "swept", event.Read, 11}, {1, "in another partition", event.Read, 12},
		{0, "newer than the sweep", event.Update, 14}, {0, "sweep", event.Sweep, 13}, {0, "mark", event.Mark, 15},
		{1, "deleted", event.Insert, 16}, {1, "deleted", event.Delete, 17}, {1, "of an earlier epoch too", event.Insert, 8},
	} {
		live.apply(r.partition, []byte(r.key), &event.Event{Op: r.op, Version: r.version})
	}
	if got := live.take(); !slices.Equal(got, []string{"in another partition", "newer than the sweep"}) {
		t.Errorf("got %q", got)
	}
}

func TestPace(t *testing.T) {
	for _, c := range []struct {
		lag        time.Duration
		partitions int
		want       time.Duration
	}{{time.Second, 1000, maxCommit}, {time.Minute, 4, time.Second}, {time.Minute, 200, 2 * time.Second}, {time.Minute, 4000, 4 * time.Second}} {
		if got := paceFor(c.lag, c.partitions).most; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
