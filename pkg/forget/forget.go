// Package forget keeps forget_after on the topics.
//
// Compaction removes a value once its key has a later record. It never removes a key's last record, so a delete would stay
// for good, and so would a row that a sweep or a new epoch has made void. A Janitor finds such keys, and has the topic's
// owner write an erasure for each: a record without a value, which compaction removes too.
//
// No deleted row may come back. A delete is erased only once compaction has removed its row, so a reader that begins later
// never meets that. For one that began earlier the janitor first raises the horizon, and a Guard makes a reader behind that start over.
// A Brake keeps the brokers from dropping what one of them has yet to copy.
package forget

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/service"
)

// started is the process's start. The first round counts from it, so that a service which often starts again within the process still has rounds.
var started = time.Now()

// Rounds calls round once in each of forget_after's rounds, until ctx ends.
func Rounds(ctx context.Context, times config.Forgetting, round func()) {
	for next := started.Add(times.FirstRound()); service.Sleep(ctx, time.Until(next)) == nil; {
		next = time.Now().Add(times.Round)
		round()
	}
}

// Report logs an error that keeps something from being forgotten, and puts it on the board. If there is none, it withdraws the last.
func Report(ctx context.Context, log *slog.Logger, board *control.Board, what string, err error) {
	if ctx.Err() != nil {
		return
	}
	var r control.Report
	if err != nil {
		r.Text = fmt.Sprintf("%s keeps deleted values past forget_after: %v", what, err)
		log.Error("could not forget; trying again in the next round", "what", what, "error", err)
	}
	_ = board.Report(ctx, control.Subject{Stage: control.Forget, Target: what}, r) // The log has it either way.
}
