package status

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock.

func TestMonitorReadsOnceForAllWhoAsk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readings atomic.Int32
		m := NewMonitor(func(context.Context) *Report {
			readings.Add(1)
			time.Sleep(time.Second)
			return &Report{At: time.Now()}
		}, 0)
		go m.Run(t.Context())
		for round := range int32(2) {
			time.Sleep(time.Minute)
			var callers sync.WaitGroup
			for i := range 10 {
				callers.Go(func() {
					time.Sleep(time.Duration(i) * 300 * time.Millisecond)
					if r, _ := m.current(t.Context()); r == nil || time.Since(r.At) > sampleEvery {
						t.Errorf("caller %d got %+v", i, r)
					}
				})
			}
			callers.Wait()
			if got := readings.Load(); got != round+1 {
				t.Fatalf("%d readings after %d rounds of callers", got, round+1)
			}
		}
	})
}

func TestMonitorOutlastsAReadingThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hang atomic.Bool
		m := NewMonitor(func(ctx context.Context) *Report {
			if hang.Load() {
				<-ctx.Done()
			}
			return &Report{At: time.Now()}
		}, 0)
		go m.Run(t.Context())
		first, _ := m.current(t.Context())
		hang.Store(true)
		time.Sleep(time.Minute)
		if r, _ := m.current(t.Context()); r == nil || r != first {
			t.Errorf("a caller got %+v, not the last report", r)
		}
		time.Sleep(remembered)
		if r, _ := m.current(t.Context()); r != nil {
			t.Errorf("a caller got a report that is %s old", time.Since(r.At))
		}
	})
}

func TestMonitorKeepsTheLastMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMonitor(func(context.Context) *Report { return &Report{At: time.Now()} }, Unasked(1))
		go m.Run(t.Context())
		time.Sleep(time.Hour + time.Second)
		if _, history := m.current(t.Context()); len(history) != int(remembered/sampleEvery)+1 {
			t.Errorf("%d samples are kept", len(history))
		}
	})
}
