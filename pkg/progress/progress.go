// Package progress owns the protocol by which a reader learns how far a topic is whole. It does no I/O.
//
// A mark says so on the topic itself, and only a topic that was written gets one. A topic that has had no event since
// its last mark rests, and one heartbeat a second stands for a mark on all that do. Rests and heartbeats are
// records of the checkpoint topic, and commit together with the events.
package progress

import "treeline/pkg/event"

// Rest says that a topic has no event after a mark. It is withdrawn in the commit that next writes to the topic.
type Rest struct {
	TopicID string `json:"topic_id"`
	// Mark is the topic's last one, or 0 if it has had none.
	Mark event.Sequence `json:"mark"`
	// Whole says that heartbeats vouch for the topic. One that is held up, or waits for its load, rests without.
	Whole bool `json:"whole"`
}

// Heartbeat is a mark for every topic that rests and is whole. It follows the rests of its commit.
type Heartbeat struct {
	Sequence event.Sequence `json:"sequence"`
	AsOf     event.Time     `json:"as_of"`
	// Sum is that of those rests' marks, and may overflow. It shows a reader that compaction has taken a rest from before its eyes.
	Sum int64 `json:"sum"`
}

// Weight is the rest's part of a heartbeat's Sum.
func (r Rest) Weight() int64 {
	if r.Whole {
		return int64(r.Mark)
	}
	return 0
}
