package progress

import "treeline/pkg/event"

// Marker decides, for the writer of some topics, which of them get a mark and which rest.
//
// A rest stands only while its mark is the topic's last event, and is declared at a later probe than that mark.
// Otherwise a heartbeat would vouch for events that its reader has not been told to wait for.
type Marker struct {
	// sum is that of the weights of all standing rests.
	sum int64
}

// MarkedTopic is what a Marker knows of one topic.
type MarkedTopic struct {
	id      string
	mayRest bool
	// due says that the topic needs a mark whatever that promises: it has been written since its last one, or that one is unknown.
	due     bool
	mark    event.Sequence
	promise promiseKind
	resting bool
}

// promiseKind is what stays the same from one mark to the next, while nothing happens to a topic.
type promiseKind struct {
	whole bool
	// until is the time that a mark vouches for if it is not whole.
	until event.Time
}

// Occasion is a topic's state when a probe has come back.
type Occasion struct {
	// AsOf is the probe's time, and Promise the time that a mark on the topic would vouch for.
	AsOf, Promise event.Time
	// LoadBegins says that a load begins at the probe's version. A reader with a gap needs a mark there, to know that the load closes it.
	LoadBegins bool
	// NoColumns says that the topic has never had a schema, so that it cannot take a mark.
	NoColumns bool
}

func (o Occasion) kind() promiseKind {
	if o.Promise != 0 && o.Promise == o.AsOf {
		return promiseKind{whole: true}
	}
	return promiseKind{until: o.Promise}
}

// Action is what a topic needs when a probe has come back.
type Action int

// The actions.
const (
	Leave Action = iota
	SendMark
	DeclareRest
)

// Add takes up a topic, with the rest that an earlier run has stored for it, or nil.
// If that rest is not kept, the caller must withdraw it before the next heartbeat.
func (m *Marker) Add(id string, mayRest bool, stored *Rest) (t *MarkedTopic, kept bool) {
	t = &MarkedTopic{id: id, mayRest: mayRest, due: true}
	if stored == nil || stored.TopicID != id || !mayRest {
		return t, false
	}
	t.mark, t.promise, t.resting = stored.Mark, promiseKind{whole: stored.Whole}, true
	t.due = !stored.Whole // such a rest does not say what its mark promised
	m.sum += stored.Weight()
	return t, true
}

// Decide says what a topic needs. The caller then calls Mark or Rest.
func (m *Marker) Decide(t *MarkedTopic, o Occasion) Action {
	// A heartbeat cannot stand for a mark that vouches for an earlier time, and a reader's sequence has to move on all the same.
	mayRest := t.mayRest && o.kind().until == 0
	switch {
	case !o.NoColumns && (!mayRest || t.due || o.LoadBegins || o.kind() != t.promise):
		return SendMark
	case mayRest && !t.resting:
		return DeclareRest
	}
	return Leave
}

// Write notes a row, a sweep or a new schema. It reports whether the topic's rest must be withdrawn in the same commit.
func (m *Marker) Write(t *MarkedTopic) (withdraw bool) {
	t.due = true
	if !t.resting {
		return false
	}
	t.resting = false
	m.sum -= t.rest().Weight()
	return true
}

// Mark notes a mark. It reports whether the topic's rest must be withdrawn in the same commit.
func (m *Marker) Mark(t *MarkedTopic, mark event.Sequence, o Occasion) (withdraw bool) {
	withdraw = m.Write(t)
	t.due, t.mark, t.promise = false, mark, o.kind()
	return withdraw
}

// Rest notes that the topic rests, and returns the record to store.
func (m *Marker) Rest(t *MarkedTopic) Rest {
	t.resting = true
	m.sum += t.rest().Weight()
	return t.rest()
}

// Heartbeat returns the record that follows a probe's marks and rests.
func (m *Marker) Heartbeat(sequence event.Sequence, asOf event.Time) Heartbeat {
	return Heartbeat{Sequence: sequence, AsOf: asOf, Sum: m.sum}
}

func (t *MarkedTopic) rest() Rest { return Rest{TopicID: t.id, Mark: t.mark, Whole: t.promise.whole} }
