package progress

import "treeline/pkg/event"

// Voucher is a heartbeat together with the rests that it stands for.
type Voucher struct {
	Heartbeat
	// Marks gives, by topic id, the mark at which each topic rested. It is never changed.
	Marks map[string]event.Sequence
}

// Covers reports whether a reader that has passed the given mark of a topic has all that was committed before the heartbeat.
func (v Voucher) Covers(topicID string, passed event.Sequence) bool {
	mark, rests := v.Marks[topicID]
	return rests && passed >= mark
}

// Listener follows the rests and heartbeats in the order of the checkpoint topic. The zero Listener stands at its start.
//
// sum is that of the rests' weights. A heartbeat with another sum is ignored: by it, a topic that has been written would pass for whole.
type Listener struct {
	rests map[string]Rest
	sum   int64
	// last is the last heartbeat that counted. changed says that the rests are no longer those of its Marks.
	last    Voucher
	changed bool
}

// Rest returns a topic's rest, if it has one.
func (l *Listener) Rest(topic string) (Rest, bool) {
	r, rests := l.rests[topic]
	return r, rests
}

// HearRest takes a topic's rest, or nil if that is withdrawn. If it ends one that the last heartbeat vouched for, it returns that voucher for the topic alone.
func (l *Listener) HearRest(topic string, r *Rest) (ended Voucher) {
	if l.rests == nil {
		l.rests = map[string]Rest{}
	}
	old := l.rests[topic]
	delete(l.rests, topic)
	l.sum, l.changed = l.sum-old.Weight(), true
	if r != nil {
		l.rests[topic] = *r
		l.sum += r.Weight()
	}
	if old.Whole && l.last.Marks[old.TopicID] == old.Mark {
		ended = Voucher{l.last.Heartbeat, map[string]event.Sequence{old.TopicID: old.Mark}}
	}
	return ended
}

// HearHeartbeat takes a heartbeat, unless a rest from before it has been missed.
func (l *Listener) HearHeartbeat(h Heartbeat) {
	if h.Sum != l.sum {
		return
	}
	l.last.Heartbeat = h
	if !l.changed {
		return
	}
	l.last.Marks, l.changed = make(map[string]event.Sequence, len(l.rests)), false
	for _, r := range l.rests {
		if r.Whole {
			l.last.Marks[r.TopicID] = r.Mark
		}
	}
}

// Voucher returns the last heartbeat that counted.
func (l *Listener) Voucher() Voucher { return l.last }
