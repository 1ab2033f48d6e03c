package enricher

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"treeline/enricher/engine"
	"treeline/pkg/kafka"
)

// changelog is a store whose writes also go to a compacted topic, in the view's transaction.
type changelog struct {
	*store
	cluster  *kafka.Cluster
	topic    kafka.Topic
	writer   *kafka.Writer
	restored restorePoint
	cleared  bool // in the open transaction
	flushed  time.Time
}

// A restorePoint says how much of the topic the local store holds.
type restorePoint struct {
	TopicID string
	Next    int64
	At      time.Time
}

// These keys sort before the engine's.
var (
	restorePointKey = []byte("\x00place") // local only
	// clearKey's record voids all before it. Every state starts with one, so its absence shows a topic that was cut short.
	clearKey = []byte("\x00clear")
)

const (
	// Compaction forgets deletes after a day by default, so an older local copy cannot be brought up to date.
	maxCopyAge = 12 * time.Hour
	flushEvery = 10 * time.Minute
	maxBatch   = 8 << 20
)

// restore brings the local store up to the end of the topic. The writer has fenced the last owner.
func (c *changelog) restore(ctx context.Context) error {
	if json.Unmarshal(c.Get(restorePointKey), &c.restored) != nil || c.restored.TopicID != c.topic.ID || time.Since(c.restored.At) > maxCopyAge {
		c.restored = restorePoint{}
	}
	from := func(kafka.Topic, int32) int64 { return c.restored.Next }
	feed, err := c.cluster.OpenFeed(ctx, from, c.topic)
	if errors.Is(err, kafka.ErrRewound) {
		c.restored = restorePoint{}
		feed, err = c.cluster.OpenFeed(ctx, from, c.topic)
	}
	if err != nil {
		return err
	}
	defer feed.Close()

	q := feed.Queues[0]
	whole := c.restored.Next > 0 && !q.Lost
	if !whole {
		c.store.Clear()
	}
	for q.Next < q.End {
		if _, err := feed.Poll(ctx, time.Second); err != nil {
			return err
		}
		for r := q.Peek(math.MaxInt64); r != nil; r = q.Peek(math.MaxInt64) {
			switch {
			case bytes.Equal(r.Key, clearKey):
				c.store.Clear()
				whole = true
			case whole:
				engine.Replay(c.store, r.Key, r.Value)
			}
			q.Take()
		}
		if whole && c.batch.Len() > maxBatch {
			if err := c.applyUpTo(q.Next); err != nil {
				return err
			}
		}
	}
	if !whole {
		return c.apply()
	}
	return c.applyUpTo(q.Next)
}

func (c *changelog) applyUpTo(next int64) error {
	c.restored = restorePoint{TopicID: c.topic.ID, Next: next, At: time.Now()}
	text, err := json.Marshal(c.restored)
	c.check(err)
	c.store.Set(restorePointKey, text)
	if err := c.apply(); err != nil || time.Since(c.flushed) < flushEvery {
		return err
	}
	c.flushed = time.Now()
	_, err = c.db.AsyncFlush()
	return err
}

func (c *changelog) Set(key, value []byte) {
	c.store.Set(key, value)
	c.log(key, value)
}

func (c *changelog) Delete(key []byte) {
	c.store.Delete(key)
	c.log(key, nil)
}

func (c *changelog) log(key, value []byte) {
	if !engine.Derived(key) {
		c.writer.Write(c.topic.Name, 0, key, value)
	}
}

func (c *changelog) Clear() {
	c.store.Clear()
	c.writer.Write(c.topic.Name, 0, clearKey, []byte{1})
	c.cleared = true
}

// commit ends the transaction, whose last record must be one of the changelog's.
func (c *changelog) commit(ctx context.Context) error {
	if c.err != nil {
		return c.err // what was computed from a failed read must not be published
	}
	last, err := c.writer.Commit()
	if err != nil {
		return err
	}
	if c.cleared && c.restored.Next > 0 {
		var void kadm.Offsets
		void.AddOffset(c.topic.Name, 0, c.restored.Next, -1)
		_, _ = c.cluster.Admin.DeleteRecords(ctx, void) // only frees space
	}
	c.cleared = false
	return c.applyUpTo(last + 1)
}
