package consumer

import (
	"context"
	"slices"
	"sync"

	"treeline/pkg/control"
)

// shardReports makes one report of those of a table's sinks, so that a sound shard does not withdraw another's.
type shardReports struct {
	board   *control.Board
	subject control.Subject
	mu      sync.Mutex
	latest  []*control.Report
}

func (r *shardReports) put(ctx context.Context, shard int, report control.Report) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest[shard] = &report
	if report.Text == "" && slices.ContainsFunc(r.latest, func(other *control.Report) bool { return other == nil || other.Text != "" }) {
		return nil
	}
	return r.board.Report(ctx, r.subject, report)
}
