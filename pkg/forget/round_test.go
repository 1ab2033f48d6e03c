package forget

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/stage"
)

// bench is a topic with one partition, and its owner. Its broker never compacts.
type bench struct {
	*testing.T
	fake    *kfake.Cluster
	env     stage.Env
	topic   kafka.Topic
	writer  *kafka.Writer
	version event.Version
	// nudged says whether the last round asked for a nudge.
	nudged bool
}

var (
	wide    = []column.Column{{ID: 1}, {ID: 2}}
	schemas = map[event.SchemaID]*event.Schema{1: {Epoch: 1, Revision: 1, Columns: wide}, 2: {Epoch: 1, Revision: 2, Columns: wide[:1]}, 3: {Epoch: 3, Revision: 3}}
)

func lookUp(_ context.Context, id event.SchemaID) (*event.Schema, error) {
	if schemas[id] == nil {
		return nil, event.ErrUnknownSchema
	}
	return schemas[id], nil
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func newBench(t *testing.T, forgetAfter time.Duration) *bench {
	b := &bench{T: t}
	fake, err := kfake.NewCluster(kfake.NumBrokers(1))
	b.must(err)
	t.Cleanup(fake.Close)
	b.fake = fake
	c := &config.Config{Name: "p", ForgetAfter: forgetAfter, Kafka: config.Kafka{Brokers: fake.ListenAddrs(), Partitions: 1, ReplicationFactor: -1}}
	cluster, err := kafka.Connect(c)
	b.must(err)
	t.Cleanup(cluster.Close)
	b.env = stage.Env{Config: c, Log: slog.New(slog.DiscardHandler), Kafka: cluster, Board: control.NewBoard(c, cluster)}
	t.Cleanup(b.env.Board.Close)
	topics, err := cluster.Ensure(t.Context(), kafka.Data, "p.t")
	b.must(err)
	b.topic = topics["p.t"]
	b.writer, err = cluster.NewWriter(t.Context(), b.env.Log, "p.owner", "p.t")
	b.must(err)
	t.Cleanup(b.writer.Close)
	return b
}

// write commits events such as "+a" for a row and "-a" for a delete, and "sweep". A digit changes the schema.
func (b *bench) write(script string) {
	schema := event.SchemaID(1)
	for word := range strings.FieldsSeq(script) {
		b.version++
		e, key := event.Event{Schema: schema, Version: b.version, Op: event.Insert}, []byte(word[1:])
		switch {
		case word[0] == '-':
			e.Op = event.Delete
		case word == "sweep":
			e.Op, key = event.Sweep, event.ControlKey(event.Sweep)
		case word[0] != '+':
			schema = event.SchemaID(word[0] - '0')
			e.Schema, e.Op, key = schema, event.Mark, event.ControlKey(event.Mark)
		}
		b.writer.Write("p.t", 0, key, e.Append(nil))
	}
	_, err := b.writer.Commit()
	b.must(err)
}

// round runs one, as the owner would. It calls before just before the first keys are erased.
func (b *bench) round(before func()) (erased []string, outdated bool) {
	time.Sleep(2 * time.Millisecond) // past the grace of a forget_after of a millisecond
	j := NewJanitor(b.env, b.writer)
	b.nudged = false
	done := make(chan error)
	go func() {
		done <- (&round{Janitor: j, topic: b.topic, judge: Events(lookUp), times: b.env.Config.Forgetting(), paced: true}).run(b.Context())
	}()
	for {
		select {
		case err := <-done:
			b.must(err)
			slices.Sort(erased)
			return erased, outdated
		case chore := <-j.Chores():
			if before != nil && chore.keys != nil {
				before()
				before = nil
			}
			outdated = outdated || chore.Outdated
			b.nudged = b.nudged || chore.Nudge
			chore.Erase(func(partition int32, key []byte) {
				erased = append(erased, string(key))
				b.writer.Write("p.t", partition, key, nil)
			})
			if b.writer.Age() > 0 {
				_, err := b.writer.Commit()
				b.must(err)
			}
		}
	}
}

func TestWhatIsErased(t *testing.T) {
	defer func(n int) { maxSuspects = n }(maxSuspects)
	maxSuspects = 2
	for _, c := range []struct {
		name, first, second, want string
		outdated                  bool
	}{
		{name: "deletes whose rows are gone", first: "-a -b +c -d -e -f", want: "a b d e f"},
		{name: "not a delete whose row is still there", first: "+a -a"},
		{name: "nor a key that has come back", first: "-a +a"},
		{name: "swept rows, also where all was settled", first: "+a +b +c", second: "sweep +b", want: "a c"},
		{name: "an epoch that is over", first: "+a +b -c", second: "3 +b", want: "a c"},
		{name: "a key once", first: "+a +a -a sweep", second: "1", want: "a"},
		{name: "not what an unknown schema has", first: "9 +a", second: "3"},
		{name: "a dropped column", first: "+a", second: "2", outdated: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newBench(t, time.Millisecond)
			b.write(c.first)
			time.Sleep(2 * time.Millisecond)
			b.write("+last") // which closes the others' segment
			erased, outdated := b.round(nil)
			if c.second != "" {
				b.write(c.second)
				var more []string
				more, outdated = b.round(nil)
				erased = append(erased, more...)
			}
			erased = slices.DeleteFunc(erased, func(key string) bool { return key == "last" })
			if slices.Sort(erased); strings.Join(erased, " ") != c.want || outdated != c.outdated {
				t.Errorf("erased %v, outdated %t; want %q, %t", erased, outdated, c.want, c.outdated)
			}
		})
	}
}

// A later record closes no segment while compaction is paused.
func TestRowsGetOneNudge(t *testing.T) {
	b := newBench(t, time.Millisecond)
	for turn := range 2 {
		b.write("+a")
		time.Sleep(2 * time.Millisecond)
		for _, want := range []bool{true, false} {
			b.write("1")
			if b.round(nil); b.nudged != want {
				t.Fatalf("turn %d: nudged is %t", turn, b.nudged)
			}
		}
	}
}

func TestDeleteHasItsGrace(t *testing.T) {
	b := newBench(t, time.Hour)
	b.write("-a")
	if erased, _ := b.round(nil); erased != nil {
		t.Errorf("erased %v", erased)
	}
}

func TestKeyThatComesBackMeanwhile(t *testing.T) {
	b := newBench(t, time.Millisecond)
	b.write("-a -b")
	if erased, _ := b.round(func() { b.write("+a") }); fmt.Sprint(erased) != "[b]" {
		t.Errorf("erased %v", erased)
	}
}

// check has a guard see a hole at an offset.
func (b *bench) check(began control.ErasureNumber, hole int64) error {
	feed := &kafka.Feed{Queues: []*kafka.Queue{{Topic: "p.t", Hole: hole, End: math.MaxInt64}}}
	return (&Guard{Config: b.env.Config, Board: b.env.Board, Topics: []kafka.Topic{b.topic}, Began: began}).Check(b.Context(), feed)
}

func TestGuard(t *testing.T) {
	b := newBench(t, time.Millisecond)
	b.write("+a -b +c")
	b.round(nil)
	if err := b.check(0, 1); !errors.Is(err, ErrBehind) {
		t.Errorf("a reader that began before the erasure and finds the delete gone got %v", err)
	}
	b.must(b.check(0, 2))
	b.must(b.check(b.env.Board.LastErasure(), 1))
}

func TestReaderHoldsTheJanitor(t *testing.T) {
	b := newBench(t, time.Millisecond)
	b.write("-a")
	b.env.Config.ForgetAfter = time.Hour // so that a hold stands for however long this takes
	guard := &Guard{Config: b.env.Config, Board: b.env.Board, Topics: []kafka.Topic{b.topic}}
	feed := &kafka.Feed{Queues: []*kafka.Queue{{Topic: "p.t", Next: 1, End: math.MaxInt64}}}
	holds := func() bool {
		r := &round{Janitor: NewJanitor(b.env, b.writer), topic: b.topic, times: b.env.Config.Forgetting()}
		b.must(guard.Check(t.Context(), feed))
		b.must(r.recall(t.Context()))
		return r.isHeld()
	}
	if holds() {
		t.Error("a reader that has only just met a hole holds the janitor")
	}
	guard.heldAt = guard.heldAt.Add(-holdEvery)
	if !holds() {
		t.Error("the janitor would go on")
	}
}
