package producer

import (
	"fmt"
	"log/slog"
	"time"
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
