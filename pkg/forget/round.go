package forget

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/kafka"
)

// A round is one look at a topic. It reads only what is not settled, unless there is something to erase.
type round struct {
	*Janitor
	topic kafka.Topic
	part  config.Part
	judge Judge
	times config.Forgetting
	// paced says that the topic has the settings under which a record is settled in time.
	paced bool

	// note is what the board is to say, and stored what it says.
	note   control.Erasure
	stored []control.Erasure
	// due is the time before which a record has had its grace.
	due time.Time
	// ends is where each partition ended when the round began, and last is the time of its last record then.
	ends []int64
	last []time.Time
	// unsettled is each partition's first record that a later round has to see again, or else its end.
	unsettled []int64
	// hasRows says that the round has met a record of a row, and hasOutdated one with a value in a dropped column.
	hasRows, hasOutdated bool
}

func (r *round) run(ctx context.Context) (err error) {
	if err := r.recall(ctx); err != nil {
		return err
	}
	if r.ends, err = r.env.Kafka.CommittedEnds(ctx, r.topic); err != nil {
		return err
	}
	for p := range r.topic.Partitions {
		if !r.part.Owns(p) {
			r.ends[p] = 0 // so it is never read
		}
	}
	if slices.Equal(r.settled(), r.ends) {
		return nil
	}
	r.due, r.unsettled = time.Now().Add(-r.times.Grace), slices.Clone(r.ends)
	if err := r.survey(ctx); err != nil {
		return err
	}
	defer r.writer.Unwatch()
	for from := r.settled(); !slices.Equal(from, r.ends); {
		found, err := r.gather(ctx, from)
		if err == nil {
			err = r.erase(ctx, found)
		}
		if err != nil {
			return err
		}
		from = found.reached
	}
	// However old the rows are, their segment may be open still: none is closed in time under other settings, or during a pause.
	if r.hasRows {
		if err := r.ask(ctx, Chore{Topic: r.topic.Name, Nudge: true, Outdated: r.hasOutdated}); err != nil {
			return err
		}
	}
	for p := range r.note.Partitions {
		r.note.Partitions[p].Settled = r.unsettled[p]
	}
	if r.paced {
		r.note.ForgetAfter = r.env.Config.ForgetAfter
	}
	return r.save(ctx, false)
}

// recall takes up the last round's note. Of several, as a former owner may leave, the highest horizons count.
func (r *round) recall(ctx context.Context) (err error) {
	if _, _, err := r.env.Board.Read(ctx); err != nil {
		return err
	}
	if r.stored, err = r.env.Board.Erasures(r.topic.Name); err != nil {
		return err
	}
	// Another part's note is its own to replace. One from another number of parts gives only its horizons.
	r.stored = slices.DeleteFunc(r.stored, func(e control.Erasure) bool { return e.Part != int64(r.part.Index) })
	r.note = control.Erasure{TopicID: r.topic.ID, Part: int64(r.part.Index), Parts: int64(r.part.Count), Partitions: make([]control.ErasedPartition, r.topic.Partitions)}
	for _, old := range r.stored {
		if old.TopicID != r.topic.ID {
			continue
		}
		r.note.ForgetAfter, r.note.HorizonID = old.ForgetAfter, max(r.note.HorizonID, old.HorizonID)
		for p, was := range old.Partitions {
			was.Horizon = max(was.Horizon, r.note.Partitions[p].Horizon)
			if old.ForgetAfter != r.env.Config.ForgetAfter || old.Parts != r.note.Parts {
				was.Settled = 0
			}
			r.note.Partitions[p] = was
		}
	}
	return nil
}

// save stores the note. raised says that it has a new horizon.
func (r *round) save(ctx context.Context, raised bool) (err error) {
	if r.note.Number, err = r.env.Board.NextErasure(ctx); err != nil {
		return err
	}
	for r.note.Number%config.MaxParts != control.ErasureNumber(r.part.Index) { // so that no two parts take the same
		r.note.Number++
	}
	if raised {
		r.note.HorizonID = r.note.Number
	}
	follows := r.stored
	r.stored = []control.Erasure{r.note}
	return r.env.Board.PutErasure(ctx, r.topic.Name, r.note, follows)
}

func (r *round) settled() []int64 {
	offsets := make([]int64, len(r.note.Partitions))
	for p, part := range r.note.Partitions {
		offsets[p] = part.Settled
	}
	return offsets
}

// survey looks for sweeps and new schemas. A partition that has one is no longer settled anywhere.
func (r *round) survey(ctx context.Context) error {
	r.last = make([]time.Time, r.topic.Partitions)
	before := slices.Clone(r.note.Partitions)
	_, err := r.scan(ctx, r.settled(), r.ends, func(record *kgo.Record) error {
		r.last[record.Partition] = record.Timestamp
		return r.judge.learn(ctx, record, &r.note.Partitions[record.Partition])
	})
	for p := range before {
		if r.note.Partitions[p] != before[p] {
			r.note.Partitions[p].Settled = 0
		}
	}
	return err
}

// verdictOn also reports whether the record is due an erasure.
func (r *round) verdictOn(ctx context.Context, record *kgo.Record) (v verdict, due bool, err error) {
	v, err = r.judge.judge(ctx, record, &r.note.Partitions[record.Partition])
	return v, (v == deleted || v == void) && record.Timestamp.Before(r.due), err
}

// finding is some records that are due an erasure. Each slice has an offset for each partition.
type finding struct {
	suspects *suspects
	// The records lie in [from, to), and the deletes among them below horizon.
	from, to, horizon []int64
	// reached is where the search has stopped.
	reached []int64
}

// gather finds as many records that are due an erasure as it has room for, and notes what else is not settled.
func (r *round) gather(ctx context.Context, from []int64) (f finding, err error) {
	n := len(from)
	f = finding{suspects: newSuspects(), from: make([]int64, n), to: make([]int64, n), horizon: make([]int64, n)}
	f.reached, err = r.scan(ctx, from, r.ends, func(record *kgo.Record) error {
		if f.suspects.full() {
			return errEnough
		}
		v, due, err := r.verdictOn(ctx, record)
		p := record.Partition
		// A live record may have replaced a value, which stays until its segment has been closed by a much later record.
		closed := r.last[p].Sub(record.Timestamp) > r.times.Compaction
		if v != unconcerned && (v != live || !closed) {
			r.unsettled[p] = min(r.unsettled[p], record.Offset)
		}
		r.hasRows = r.hasRows || v != unconcerned
		r.hasOutdated = r.hasOutdated || v == outdated
		if !due {
			return err
		}
		if f.to[p] == 0 {
			f.from[p] = record.Offset
		}
		f.to[p] = record.Offset + 1
		if v == deleted {
			f.horizon[p] = record.Offset + 1
		}
		f.suspects.add(p, record.Key)
		return err
	})
	f.suspects.seal()
	return f, err
}

// A chore has keys of up to about so many bytes.
const choreBytes, keyOverhead = 2 << 20, 32

// erase has the suspects erased whose keys have no other record than those that are due.
func (r *round) erase(ctx context.Context, f finding) error {
	if f.suspects.empty() || r.isHeld() {
		return nil
	}
	// The watcher sees every later record, and the scan every earlier one. A key that comes back to life in between must not be erased.
	if err := r.writer.Watch(ctx, func(topic string, partition int32, key []byte) {
		if topic == r.topic.Name {
			f.suspects.clear(partition, key)
		}
	}); err != nil {
		return err
	}
	if _, err := r.scan(ctx, make([]int64, len(f.from)), nil, func(record *kgo.Record) error {
		_, due, err := r.verdictOn(ctx, record)
		if !due {
			f.suspects.clear(record.Partition, record.Key)
		}
		return err
	}); err != nil || f.suspects.empty() {
		return err
	}
	if err := r.raiseHorizon(ctx, f.horizon); err != nil {
		return err
	}

	chore, size := Chore{Topic: r.topic.Name, suspects: f.suspects}, 0
	if _, err := r.scan(ctx, f.from, f.to, func(record *kgo.Record) error {
		if f.suspects.has(record.Partition, record.Key) {
			chore.keys, size = append(chore.keys, partitionKey{record.Partition, bytes.Clone(record.Key)}), size+len(record.Key)+keyOverhead
		}
		if size < choreBytes {
			return nil
		}
		full := chore
		chore.keys, size = nil, 0
		return r.ask(ctx, full)
	}); err != nil {
		return err
	}
	return r.ask(ctx, chore)
}

// isHeld reports whether a reader is on its way through the topic's history. It might never arrive if the horizon kept passing it.
func (r *round) isHeld() bool {
	return time.Since(r.env.Board.HeldAt(r.topic.Name)) < holdLife(r.times)
}

// raiseHorizon is for after the scan which has shown that the deletes' rows are gone, and for before their erasure.
func (r *round) raiseHorizon(ctx context.Context, to []int64) error {
	if slices.Max(to) == 0 {
		return nil
	}
	for p := range to {
		r.note.Partitions[p].Horizon = max(r.note.Partitions[p].Horizon, to[p])
	}
	return r.save(ctx, true)
}

// errEnough ends a scan before the record at hand.
var errEnough = errors.New("enough")

// scan visits the committed records in [from, to), and returns how far it has come. If to is nil, it reads all that has been written.
func (r *round) scan(ctx context.Context, from, to []int64, visit func(*kgo.Record) error) (reached []int64, err error) {
	feed, err := r.env.Kafka.OpenFeed(ctx, func(_ kafka.Topic, p int32) int64 {
		if !r.part.Owns(p) {
			return kafka.Skip
		}
		return from[p]
	}, r.topic)
	if err != nil {
		return nil, err
	}
	defer feed.Close()
	end := func(q *kafka.Queue) int64 {
		if to == nil {
			return q.End
		}
		return to[q.Partition]
	}
	for err == nil && slices.ContainsFunc(feed.Queues, func(q *kafka.Queue) bool { return q.Next < end(q) }) {
		_, err = feed.Poll(ctx, time.Second)
		for _, q := range feed.Queues {
			for record := q.Peek(end(q)); record != nil && err == nil; record = q.Peek(end(q)) {
				if err = visit(record); err == nil {
					q.Take()
				}
			}
		}
	}
	reached = make([]int64, len(from))
	for _, q := range feed.Queues {
		reached[q.Partition] = min(q.Next, end(q))
	}
	if errors.Is(err, errEnough) {
		err = nil
	}
	return reached, err
}
