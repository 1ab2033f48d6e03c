package producer

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"treeline/pkg/service"
)

// meter logs how far a phase of work has come, every few seconds. A phase that is quick logs nothing.
type meter struct {
	log   *slog.Logger
	phase string
	shown time.Time
}

const meterInterval = 3 * time.Second

func newMeter(log *slog.Logger, phase string) *meter {
	return &meter{log: log, phase: phase, shown: time.Now()}
}

func (m *meter) show(done, total int) {
	if time.Since(m.shown) > meterInterval {
		m.shown = time.Now()
		m.log.Info(m.phase, "done", fmt.Sprintf("%d of %d tables", done, total))
	}
}

// announce logs every few seconds, until stop, that a phase is still under way. It is for one whose work the servers do in single requests.
func announce(log *slog.Logger, phase string, tables int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var logging sync.WaitGroup
	logging.Go(func() {
		for began := time.Now(); service.Sleep(ctx, meterInterval) == nil; {
			log.Info(phase, "tables", tables, "for", time.Since(began).Round(time.Second))
		}
	})
	return func() { cancel(); logging.Wait() }
}
