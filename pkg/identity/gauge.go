package identity

import (
	"context"
	"sync/atomic"
	"time"

	"treeline/pkg/service"
)

// gauge watches a number that another pipeline would raise every second, as it passes on its marks.
type gauge struct {
	// still is the last value that was seen to stand still, which need not be watched again.
	still atomic.Int64
}

const (
	// stillAfter is the time of a few marks.
	stillAfter = 3 * time.Second
	// readEvery is less than the time between marks.
	readEvery = 400 * time.Millisecond
	// An instance of our own that has been replaced may finish the write that it had begun, but makes no third.
	enoughRises = 3
)

// rises reports whether the number keeps rising. read returns 0 as soon as there is nothing to suspect.
func (g *gauge) rises(ctx context.Context, read func() (int64, error)) (bool, error) {
	last, err := read()
	if err != nil || last == 0 || last == g.still.Load() {
		return false, err
	}
	for rises, rose := 0, time.Now(); rises < enoughRises; {
		if time.Since(rose) > stillAfter {
			g.still.Store(last)
			return false, nil
		}
		if err := service.Sleep(ctx, readEvery); err != nil {
			return false, err
		}
		now, err := read()
		if err != nil || now == 0 {
			return false, err
		}
		if now > last {
			rises, rose = rises+1, time.Now()
		}
		last = now
	}
	return true, nil
}
