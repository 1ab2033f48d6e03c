package kafka

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/pkg/config"
	"treeline/pkg/service"
)

// Writer writes in transactions. After any error the outcome of the open
// transaction is unknown: close the Writer and start again from what is durable.
type Writer struct {
	ctx     context.Context
	cluster *Cluster
	client  *kgo.Client
	began   time.Time // zero outside a transaction
	// The client commits a transaction even if a record of it failed, so the first failure is kept.
	failure atomic.Pointer[error]
	done    func(*kgo.Record, error)
	// unmarked holds the last offset written to each partition, until its transaction is seen to have ended there.
	unmarked map[partition]int64

	// Records and their bytes are cut from slabs, to allocate per thousand rows and not per row.
	records   []kgo.Record
	bytes     []byte
	last      *kgo.Record
	written   int // in the open transaction
	committed prometheus.Counter

	// lingering names the topics that have records which were not sent off yet, and lingeringBytes is the size of those.
	lingering      map[string]bool
	lingeringBytes int

	// These are for Watch, which another goroutine calls. edges counts beginnings and commits, so it is odd within a transaction.
	watcher atomic.Pointer[Watcher]
	edges   atomic.Int64
}

// A Watcher is told of each record, on the writer's goroutine.
type Watcher func(topic string, partition int32, key []byte)

// Watch replaces the watcher. It returns once all records that this one is not told of are committed.
// Unlike the other methods, it is for another goroutine than the writer's.
func (w *Writer) Watch(ctx context.Context, watcher Watcher) error {
	w.watcher.Store(&watcher)
	for open := w.edges.Load(); open%2 == 1 && w.edges.Load() == open; {
		if err := service.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// Unwatch removes the watcher.
func (w *Writer) Unwatch() { w.watcher.Store(nil) }

var committedRecords = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "treeline_kafka_records_committed_total", Help: "Records that the producer or a view's task has committed to Kafka.",
}, []string{"writer"})

// NewWriter fences every earlier writer with the same id, and settles the transaction that it left open.
// The topics are all that it writes to; no other transactions may.
func (c *Cluster) NewWriter(ctx context.Context, log *slog.Logger, id string, names ...string) (*Writer, error) {
	parts := map[string]config.Part{}
	for _, name := range names {
		parts[name] = config.Part{}
	}
	return c.NewPartWriter(ctx, log, id, parts)
}

// NewPartWriter is NewWriter for one that has only a part of each topic to itself.
func (c *Cluster) NewPartWriter(ctx context.Context, log *slog.Logger, id string, parts map[string]config.Part) (*Writer, error) {
	if err := c.CheckFeatures(ctx); err != nil {
		return nil, err
	}
	described, err := c.Describe(ctx, slices.Collect(maps.Keys(parts))...)
	if err != nil {
		return nil, err
	}
	own := slices.DeleteFunc(partitionsOf(slices.Collect(maps.Values(described))...), func(p partition) bool { return !parts[p.topic].Owns(p.number) })
	if err := c.supplyMarkers(ctx, log, id, own); err != nil { // before the fence, after which the coordinator forgets a commit
		return nil, err
	}
	client, err := c.newClient(
		kgo.WithContext(ctx),
		kgo.TransactionalID(id),
		kgo.TransactionTimeout(time.Minute),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		// Snappy cannot shrink data past about 21 to 1, which bounds what a reader's fetch inflates to.
		kgo.ProducerBatchCompression(kgo.SnappyCompression()),
		kgo.ProducerBatchMaxBytes(int32(c.maxBatchBytes())),
		kgo.MaxBufferedBytes(c.maxBatchBytes()),
		kgo.MaxBufferedRecords(80_000),
		kgo.ProducerLinger(5*time.Second), // Write and Commit say when to send
	)
	if err != nil {
		return nil, err
	}
	if _, _, err := client.ProducerID(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("take over Kafka transactions as %s: %w", id, explain(err))
	}
	if err := c.supplyMarkers(ctx, log, id, own); err != nil { // of the fence's own abort
		client.Close()
		return nil, err
	}
	w := &Writer{ctx: ctx, cluster: c, client: client, unmarked: map[partition]int64{}, lingering: map[string]bool{}, committed: committedRecords.WithLabelValues(id)}
	w.done = func(r *kgo.Record, err error) {
		if err != nil {
			w.fail(fmt.Errorf("write to topic %s: %w", r.Topic, explain(err)))
		} else {
			w.unmarked[partition{r.Topic, r.Partition}] = r.Offset
		}
	}
	return w, nil
}

func (w *Writer) fail(err error) { w.failure.CompareAndSwap(nil, &err) }

// Write copies a record into the open transaction, or a new one. It blocks
// while the buffer is full. A nil value is a tombstone. Commit reports failures.
func (w *Writer) Write(topic string, partition int32, key, value []byte) {
	if w.began.IsZero() {
		w.edges.Add(1)
		if err := cmp.Or(w.AwaitVisible(), w.client.BeginTransaction()); err != nil {
			w.fail(fmt.Errorf("begin a Kafka transaction: %w", err))
		}
		w.began = time.Now()
	}
	if watcher := w.watcher.Load(); watcher != nil {
		(*watcher)(topic, partition, key)
	}
	if w.failure.Load() != nil {
		return
	}
	if len(w.records) == 0 {
		w.records = make([]kgo.Record, 512)
	}
	w.last, w.records = &w.records[0], w.records[1:]
	w.last.Topic, w.last.Partition, w.last.Timestamp = topic, partition, w.began
	w.last.Key, w.last.Value = w.keep(key), w.keep(value)
	if len(value) > slabBytes/16 {
		w.records = nil // a slab lives as long as its newest record, and so would this value
	}
	w.written++
	w.client.Produce(w.ctx, w.last, w.done)
	w.lingering[topic] = true
	if w.lingeringBytes += len(key) + len(value); w.lingeringBytes > sendBytes*len(w.lingering) {
		w.sendOff()
	}
}

// sendBytes is how much a topic gathers, on average, before records are sent. A broker's work goes by batches more than by bytes,
// so rows that are spread over many tables wait for more company than a time limit would give them.
const sendBytes = 512 << 10

// sendOff starts to send what is buffered, and does not wait.
func (w *Writer) sendOff() {
	impatient, cancel := context.WithCancel(w.ctx)
	cancel()
	_ = w.client.Flush(impatient) // Commit reports failures
	clear(w.lingering)
	w.lingeringBytes = 0
}

const slabBytes = 256 << 10

func (w *Writer) keep(b []byte) []byte {
	if b == nil {
		return nil
	}
	if w.bytes == nil || len(b) > len(w.bytes) {
		w.bytes = make([]byte, max(len(b), slabBytes))
	}
	n := copy(w.bytes, b)
	b, w.bytes = w.bytes[:n:n], w.bytes[n:]
	return b
}

// Age says how long the transaction has been open; 0 if none is. It leaves out the wait for the last one's markers.
// Callers commit by it, so on slow brokers each transaction would otherwise be due with its first record, and a backlog would never shrink.
func (w *Writer) Age() time.Duration {
	if w.began.IsZero() {
		return 0
	}
	return time.Since(w.began)
}

// Commit ends the open transaction and returns the offset of its last record.
func (w *Writer) Commit() (int64, error) {
	if err := w.client.Flush(w.ctx); err != nil {
		return 0, fmt.Errorf("write to Kafka: %w", err)
	}
	if err := w.failure.Load(); err != nil {
		return 0, *err
	}
	if err := w.client.EndTransaction(w.ctx, kgo.TryCommit); err != nil {
		return 0, fmt.Errorf("commit a Kafka transaction: %w", err)
	}
	w.committed.Add(float64(w.written))
	if !w.began.IsZero() {
		w.edges.Add(1)
	}
	w.began, w.written, w.lingeringBytes = time.Time{}, 0, 0
	clear(w.lingering)
	return w.last.Offset, nil
}

// AwaitVisible returns once readers can see all that was committed. Kafka acknowledges a commit before that.
func (w *Writer) AwaitVisible() error { return w.cluster.awaitMarkers(w.ctx, w.unmarked) }

// Close drops the open transaction. The next writer with this id aborts it.
func (w *Writer) Close() { w.client.Close() }
