// Package service owns the response to errors: stop, or start again from what is durable.
package service

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// Fatal marks an error that only an operator can mend, so that it is not retried.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatal{err}
}

// IsFatal reports whether err went through Fatal.
func IsFatal(err error) bool { return errors.As(err, new(fatal)) }

const (
	firstDelay  = 100 * time.Millisecond
	lastDelay   = 3 * time.Second
	repeatAfter = time.Minute // for the log line of an error that stays the same
)

var retries = promauto.NewCounter(prometheus.CounterOpts{
	Name: "treeline_retries_total", Help: "Times that work stopped with an error and was started again from what is durable.",
})

// Retry calls run, with backoff, until it succeeds, fails fatally or ctx ends. Only a fatal error is returned.
func Retry(ctx context.Context, log *slog.Logger, run func(context.Context) error) error {
	var (
		delay    = firstDelay
		logged   string
		loggedAt time.Time
	)
	for {
		started := time.Now()
		err := run(ctx)
		if IsFatal(err) {
			return err
		}
		if err == nil || ctx.Err() != nil {
			return nil
		}
		retries.Inc()
		if time.Since(started) > 2*lastDelay {
			delay = firstDelay
		}
		if err.Error() != logged || time.Since(loggedAt) > repeatAfter {
			logged, loggedAt = err.Error(), time.Now()
			log.Error("stopped; trying again", "error", err)
		}
		if Sleep(ctx, delay) != nil {
			return nil
		}
		delay = min(2*delay, lastDelay)
	}
}

// Sleep waits for d, or returns the reason that ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
