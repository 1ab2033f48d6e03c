package forget

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"treeline/pkg/config"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/stage"
)

// Janitor looks after the topics of one writer. It reads them on a goroutine of its own, and leaves all writing to the writer's.
type Janitor struct {
	env    stage.Env
	writer *kafka.Writer
	topics atomic.Pointer[[]Topic]
	chores chan Chore
}

// Topic is one that a Janitor looks after.
type Topic struct {
	Name   string
	Layout kafka.Layout
	// Judge is nil for a small map, whose writers delete its keys themselves.
	Judge Judge
	// Part has the partitions that the writer has to itself.
	Part config.Part
}

// Chore is what a Janitor asks of the owner of a topic. It has to be done before the owner writes anything else.
type Chore struct {
	Topic string
	// Nudge asks for any record in each partition. A broker closes a segment, and so lets it be compacted, only when a record arrives.
	Nudge bool
	// Outdated says that some rows have values in a column that has been dropped. They have to be published again.
	Outdated bool

	keys     []partitionKey
	suspects *suspects
}

type partitionKey struct {
	partition int32
	key       []byte
}

// Erase calls write for each key that is to have an erasure. It leaves out those that the owner has written since they were found.
func (c Chore) Erase(write func(partition int32, key []byte)) {
	for _, k := range c.keys {
		if c.suspects.has(k.partition, k.key) {
			c.suspects.clear(k.partition, k.key)
			write(k.partition, k.key)
		}
	}
}

// NewJanitor does nothing until it is run.
func NewJanitor(env stage.Env, writer *kafka.Writer, topics ...Topic) *Janitor {
	j := &Janitor{env: env, writer: writer, chores: make(chan Chore)}
	j.SetTopics(topics)
	return j
}

// SetTopics takes effect in the next round. Until then chores may still come for the former topics.
func (j *Janitor) SetTopics(topics []Topic) { j.topics.Store(&topics) }

// Chores is for the writer's goroutine to receive from.
func (j *Janitor) Chores() <-chan Chore { return j.chores }

// Run returns when ctx ends. A fault is reported, and stops neither the owner nor the work on other topics.
// A topic that the Brake has paused gets its round when it is resumed.
func (j *Janitor) Run(ctx context.Context) {
	times := j.env.Config.Forgetting()
	Rounds(ctx, times, func() {
		began := time.Now()
		paused := j.tendAll(ctx, *j.topics.Load())
		for len(paused) > 0 && time.Since(began) < times.Round && service.Sleep(ctx, times.Look) == nil {
			paused = j.tendAll(ctx, paused)
		}
	})
}

func (j *Janitor) tendAll(ctx context.Context, topics []Topic) (paused []Topic) {
	for _, t := range topics {
		if err := j.tend(ctx, t); errors.Is(err, kafka.ErrPaused) {
			paused = append(paused, t)
		} else {
			Report(ctx, j.env.Log, j.env.Board, "topic "+t.Part.Name(t.Name), err)
		}
	}
	return paused
}

func (j *Janitor) tend(ctx context.Context, t Topic) error {
	described, err := j.env.Kafka.Describe(ctx, t.Name)
	topic, exists := described[t.Name]
	if !exists {
		return err
	}
	unpaced := j.env.Kafka.Compaction().Pace(ctx, t.Name, t.Layout)
	if errors.Is(unpaced, kafka.ErrPaused) {
		return unpaced // The copy that is out of sync may still have the rows whose deletes would be erased.
	}
	if t.Judge == nil {
		return errors.Join(unpaced, j.nudgeMap(ctx, topic))
	}
	r := &round{Janitor: j, topic: topic, part: t.Part, judge: t.Judge, times: j.env.Config.Forgetting(), paced: unpaced == nil}
	return errors.Join(unpaced, r.run(ctx))
}

// nudgeMap deletes a key that no map has.
func (j *Janitor) nudgeMap(ctx context.Context, topic kafka.Topic) error {
	if empty, err := j.env.Kafka.IsEmpty(ctx, map[string]kafka.Topic{topic.Name: topic}); empty || err != nil {
		return err
	}
	return j.env.Kafka.Put(ctx, topic.Name, "nudge", nil)
}

func (j *Janitor) ask(ctx context.Context, c Chore) error {
	select {
	case j.chores <- c:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
