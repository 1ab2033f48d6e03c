package enricher

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"treeline/enricher/port"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
)

// watch is a task's look at the world outside its inputs.
type watch struct {
	task
	topics               []kafka.Topic
	request              event.RequestID
	reported             string
	shown                control.ViewNote
	shownAt, describedAt time.Time
	pace                 *pace
	askAt                time.Time
}

const (
	describeEvery = 3 * time.Second
	// During a move the consumer's offsets are asked for this often, but for no more than a fifth of the time.
	askEvery, askTimeout = 40 * time.Millisecond, 500 * time.Millisecond
)

// show tells status and lag tools how far the task has committed.
func (w *watch) show(ctx context.Context, status *port.Status, feed *kafka.Feed) {
	now := control.ViewNote{Mark: status.AsOf, Moving: status.Moving, SetAside: status.SetAside}
	if now == w.shown && time.Since(w.shownAt) < checkEvery {
		return
	}
	w.shown, w.shownAt = now, time.Now()
	var offsets kadm.Offsets
	for _, q := range feed.Queues {
		offsets.Add(kadm.Offset{Topic: q.Topic, Partition: q.Partition, At: q.Next, LeaderEpoch: -1, Metadata: now.Metadata()})
	}
	if err := w.Kafka.Admin.CommitAllOffsets(ctx, w.Config.ViewGroup(w.target.Name), offsets); err != nil {
		w.Log.Debug("could not show the view's offsets", "error", err) // nothing is resumed from them
	}
}

// hold reports whether the view's moves are to wait for the consumer.
func (w *watch) hold(ctx context.Context, moving bool) bool {
	if !moving {
		*w.pace = pace{}
	} else if began := time.Now(); began.After(w.askAt) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		fetched, _ := w.Kafka.Admin.FetchOffsets(ctx, w.Config.ConsumerGroup()) // a failure looks like a consumer that takes nothing
		var taken int64
		for _, o := range fetched[w.target.Topic] {
			taken += max(o.At, 0)
		}
		w.pace.hear(taken, time.Now())
		w.askAt = began.Add(max(askEvery, 5*time.Since(began)))
	}
	return w.pace.holds()
}

func (w *watch) check(ctx context.Context, report control.Report) (rebuild bool, err error) {
	if time.Since(w.describedAt) > describeEvery {
		if err := w.Kafka.Unchanged(ctx, w.topics...); err != nil {
			return false, err
		}
		w.describedAt = time.Now()
	}
	if text := report.WithoutKeys().Text; text != w.reported && report.AsOf != 0 {
		w.reported = text
		w.Log.Error("view is held up; the others go on", "error", text)
	}
	if err := w.Board.Report(ctx, w.subject, report); err != nil {
		return false, err
	}
	requests, _, err := w.Board.Glance(ctx)
	return requests[w.target.Name].At > w.request, err
}
