package progress

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"treeline/pkg/event"
)

// modelTopic is all that was ever committed for a topic, as plainly as it can be kept.
type modelTopic struct {
	id        string
	mayRest   bool
	noColumns bool
	// promise is what a mark would vouch for: whole stands for the probe's own time.
	promise event.Time

	writtenSinceMark bool
	mark             event.Sequence
	markPromise      event.Time
	rest             *Rest
	// quiet counts the probes since anything happened to the topic.
	quiet int

	marked *MarkedTopic
}

const whole event.Time = -1

type markerModel struct {
	*testing.T
	marker Marker
	topics []*modelTopic
	clock  event.Sequence
}

func (m *markerModel) restart() {
	m.marker = Marker{}
	for _, t := range m.topics {
		var kept bool
		t.marked, kept = m.marker.Add(t.id, t.mayRest, t.rest)
		if !kept {
			t.rest = nil
		}
		if t.rest == nil || !t.rest.Whole {
			t.quiet = 0
		}
	}
}

func (m *markerModel) write(t *modelTopic) {
	t.noColumns, t.writtenSinceMark, t.quiet = false, true, 0
	m.withdrawIf(t, m.marker.Write(t.marked))
}

func (m *markerModel) withdrawIf(t *modelTopic, withdraw bool) {
	if withdraw != (t.rest != nil) {
		m.Fatalf("withdraw is %v for the rest %+v", withdraw, t.rest)
	}
	t.rest = nil
}

func (m *markerModel) probe(loading *modelTopic) {
	m.clock += 1000
	asOf := event.Time(m.clock)
	var sum int64
	for _, t := range m.topics {
		o := Occasion{AsOf: asOf, Promise: t.promise, LoadBegins: t == loading, NoColumns: t.noColumns}
		if t.noColumns {
			o.Promise = 0
		} else if t.promise == whole {
			o.Promise = asOf
		}
		action := m.marker.Decide(t.marked, o)
		switch action {
		case SendMark:
			m.withdrawIf(t, m.marker.Mark(t.marked, m.clock, o))
			t.writtenSinceMark, t.mark, t.markPromise = false, m.clock, t.promise
		case DeclareRest:
			t.rest = new(m.marker.Rest(t.marked))
		}
		if o.LoadBegins {
			t.quiet = 0
		}
		t.quiet++
		m.check(t, o, action)
		if t.rest != nil {
			sum += t.rest.Weight()
		}
	}
	if got, want := m.marker.Heartbeat(m.clock, asOf), (Heartbeat{Sequence: m.clock, AsOf: asOf, Sum: sum}); got != want {
		m.Fatalf("the heartbeat is %+v, want %+v", got, want)
	}
}

func (m *markerModel) check(t *modelTopic, o Occasion, action Action) {
	mayRest := t.mayRest && (t.noColumns || t.promise <= 0)
	switch {
	case t.noColumns && action == SendMark:
		m.Fatal("a topic without columns was marked")
	case !t.noColumns && (!mayRest || o.LoadBegins) && action != SendMark:
		m.Fatal("a topic lacks a mark that it needs")
	case !t.noColumns && (t.writtenSinceMark || t.markPromise != t.promise):
		m.Fatalf("the last mark does not tell a reader the truth: %+v", t)
	case mayRest && action != SendMark && t.rest == nil:
		m.Fatal("a topic has neither a mark nor a rest")
	case t.rest != nil && (!mayRest || t.mark == m.clock):
		m.Fatalf("a topic rests that may not, or not yet: %+v", t)
	case t.rest != nil && *t.rest != Rest{TopicID: t.id, Mark: t.mark, Whole: !t.noColumns && t.promise == whole}:
		m.Fatalf("the rest %+v does not describe %+v", t.rest, t)
	case mayRest && (t.quiet > 1 && action == SendMark || t.quiet > 2 && action != Leave):
		m.Fatalf("an idle topic costs a record: %+v", t)
	}
}

func TestMarkerAgainstModel(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &markerModel{T: t}
		for i := range 5 {
			m.topics = append(m.topics, &modelTopic{id: fmt.Sprint(i), mayRest: i > 0, noColumns: i%2 == 0})
		}
		m.restart()
		for step := range 200 {
			topic := m.topics[random.IntN(len(m.topics))]
			switch random.IntN(16) {
			case 0, 1, 2:
				m.write(topic)
			case 3, 4:
				topic.promise, topic.quiet = []event.Time{0, event.LongAgo, 7, whole, whole}[random.IntN(5)], 0
			case 5:
				m.restart()
			case 6:
				topic.mayRest, topic.quiet = !topic.mayRest, 0
				m.restart()
			case 7:
				topic.id, topic.mark, topic.writtenSinceMark, topic.quiet = fmt.Sprint("again ", step), 0, true, 0
				m.restart()
			case 8:
				m.probe(topic)
			default:
				m.probe(nil)
			}
		}
	}
}
