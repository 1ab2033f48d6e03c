package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Feed reads committed records into a queue for each partition. A queue that
// its reader leaves full is not fetched, so partitions can wait for each other in bounded memory.
type Feed struct {
	// Queues follows the order of the topics, then of their partitions.
	Queues []*Queue

	cluster *Cluster
	client  *kgo.Client
	topics  []Topic
	queues  map[string]map[int32]*Queue
	heard   time.Time
}

// Queue is what has been fetched of one partition and not yet taken.
type Queue struct {
	Topic     string
	Partition int32
	// Next is the offset after all that was taken.
	Next int64
	// End is where the partition ended when the feed was opened, or at the last Extend.
	End int64
	// Lost says that records at the requested offset had been deleted. Next starts after them.
	Lost bool
	// Hole is the first offset that was fetched in vain, because its record was compacted or aborted, or NoHole. Whoever deals with it resets it.
	Hole int64

	records []*kgo.Record
	bytes   int
	paused  bool
	// folded says that the commit markers which were last taken came after a hole.
	folded bool
	// stable is where the committed records ended at the last fetch, and fetched is the offset after that fetch's last record.
	stable, fetched int64
	skipsErasures   bool
}

// NoHole is a Queue's Hole while it has met none.
const NoHole = -1

// ErrRewound reports a partition that ends before the position which its reader had reached.
var ErrRewound = errors.New("the broker has lost records that were already read")

// A topic that was deleted falls silent, so silence makes the feed check its topics.
const silence = 3 * time.Second

// MaxTableFeeds is how many feeds a process should keep open for tables that may rest. Each has a client of its own.
const MaxTableFeeds = 64

// fetchBytes falls with the number of tables, since a process may have a feed for each. A fetch inflates about fourfold.
func (c *Cluster) fetchBytes() int {
	return min(8<<20/min(max(c.config.Breadth(), 1), MaxTableFeeds), 1<<20)
}

// Skip, as an offset for OpenFeed, leaves the partition out.
const Skip = -1

// OpenFeed starts reading each partition at the offset that from gives.
func (c *Cluster) OpenFeed(ctx context.Context, from func(t Topic, partition int32) int64, topics ...Topic) (*Feed, error) {
	f := &Feed{cluster: c, topics: topics, queues: map[string]map[int32]*Queue{}, heard: time.Now()}
	starts, err := c.listOffsets(ctx, logStart, partitionsOf(topics...))
	if err != nil {
		return nil, err
	}
	ends, err := c.listOffsets(ctx, logEnd, partitionsOf(topics...))
	if err != nil {
		return nil, err
	}
	positions := map[string]map[int32]kgo.Offset{}
	for _, t := range topics {
		f.queues[t.Name], positions[t.Name] = map[int32]*Queue{}, map[int32]kgo.Offset{}
		for p := range t.Partitions {
			wanted, start := from(t, p), starts[partition{t.Name, p}]
			if wanted == Skip {
				continue
			}
			q := &Queue{Topic: t.Name, Partition: p, Next: max(wanted, start), End: ends[partition{t.Name, p}], Lost: wanted < start, Hole: NoHole}
			q.fetched = q.Next
			if q.Next > q.End {
				return nil, fmt.Errorf("topic %s, partition %d ends at offset %d, before %d: %w", t.Name, p, q.End, q.Next, ErrRewound)
			}
			f.Queues, f.queues[t.Name][p], positions[t.Name][p] = append(f.Queues, q), q, kgo.NewOffset().At(q.Next)
		}
	}
	f.client, err = c.newClient(
		kgo.ConsumePartitions(positions),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // the default skips what was lost
		kgo.KeepControlRecords(),                    // commit markers take offsets; without them Next never reaches End
		kgo.FetchMaxBytes(int32(c.fetchBytes())),
		kgo.FetchMaxPartitionBytes(int32(c.fetchBytes())/c.config.Kafka.Partitions), // so that they advance together
		kgo.FetchMaxWait(1250*time.Millisecond),                                     // past the next mark; also how long a partition can wait to be resumed
	)
	return f, err
}

// OpenEvents is OpenFeed for topics of events. It passes over the records without a value, by which old keys are erased from those.
func (c *Cluster) OpenEvents(ctx context.Context, from func(t Topic, partition int32) int64, topics ...Topic) (*Feed, error) {
	f, err := c.OpenFeed(ctx, from, topics...)
	if err != nil {
		return nil, err
	}
	for _, q := range f.Queues {
		q.skipsErasures = true
	}
	return f, nil
}

// Poll waits up to the given time for records, and reports whether any came.
func (f *Feed) Poll(ctx context.Context, wait time.Duration) (bool, error) {
	for _, q := range f.Queues {
		if full := q.bytes > 4*f.cluster.fetchBytes() && len(q.records) > 1; full != q.paused {
			q.paused = full
			if partition := (map[string][]int32{q.Topic: {q.Partition}}); full {
				f.client.PauseFetchPartitions(partition)
			} else {
				f.client.ResumeFetchPartitions(partition)
			}
		}
	}
	var limited context.Context // nil asks only for what has arrived
	if wait > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	fetches := f.client.PollFetches(limited)
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	for _, e := range fetches.Errors() {
		if !errors.Is(e.Err, context.DeadlineExceeded) {
			return false, fmt.Errorf("read topic %s, partition %d: %w", e.Topic, e.Partition, explain(e.Err))
		}
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) == 0 {
			return
		}
		q := f.queues[p.Topic][p.Partition]
		q.records, q.stable = append(q.records, p.Records...), p.LastStableOffset
		for _, r := range p.Records {
			if r.Offset > q.fetched && q.Hole == NoHole {
				q.Hole = q.fetched
			}
			q.bytes, q.fetched = q.bytes+weight(r), r.Offset+1
		}
	})
	if fetches.NumRecords() > 0 {
		f.heard = time.Now()
		return true, nil
	}
	if time.Since(f.heard) > silence {
		f.heard = time.Now()
		return false, f.cluster.Unchanged(ctx, f.topics...)
	}
	return false, nil
}

// Behind reports whether a queue has run dry, but for a record that may wait for its Second, while the broker has more for it.
func (f *Feed) Behind() bool {
	return slices.ContainsFunc(f.Queues, func(q *Queue) bool { return len(q.records) <= 1 && q.Next+int64(len(q.records)) < q.stable })
}

// Close stops fetching.
func (f *Feed) Close() { f.client.Close() }

func weight(r *kgo.Record) int { return len(r.Key) + len(r.Value) + 200 }

// Peek returns the next record below the given offset, or nil. It takes the commit markers on its way.
func (q *Queue) Peek(below int64) *kgo.Record {
	for len(q.records) > 0 {
		r := q.records[0]
		if r.Offset >= below {
			q.Next = below // anything in between was aborted or compacted away
			return nil
		}
		if !q.passesOver(r) {
			return r
		}
		q.Take()
	}
	return nil
}

func (q *Queue) passesOver(r *kgo.Record) bool {
	return r.Attrs.IsControl() || q.skipsErasures && r.Value == nil
}

// Folded reports whether compaction has removed records just before the next one. An aborted transaction leaves a hole too, but that ends with its marker.
func (q *Queue) Folded() bool {
	return q.folded || len(q.records) > 0 && q.skips(q.records[0])
}

// Extend moves End on to where the committed records ended at the last fetch.
func (q *Queue) Extend() { q.End = max(q.End, q.stable) }

func (q *Queue) skips(r *kgo.Record) bool {
	const abort = 0
	aborts := r.Attrs.IsControl() && len(r.Key) >= 4 && r.Key[3] == abort
	return r.Offset > q.Next && !aborts
}

// Second returns what follows the record that Peek returned, be it a commit marker, or nil if that has yet to be fetched.
func (q *Queue) Second() *kgo.Record {
	if len(q.records) < 2 {
		return nil
	}
	return q.records[1]
}

// Take removes the record that Peek returned.
func (q *Queue) Take() {
	r := q.records[0]
	q.folded = q.passesOver(r) && (q.folded || q.skips(r))
	q.Next, q.bytes = r.Offset+1, q.bytes-weight(r)
	q.records[0], q.records = nil, q.records[1:]
}
