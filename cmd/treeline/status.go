package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"treeline/admin"
	"treeline/admin/status"
	"treeline/pkg/config"
	"treeline/pkg/service"
)

type statusFlags struct {
	JSON  bool `help:"Print JSON, one line for each reading."`
	Watch bool `help:"Read again every few seconds, until interrupted."`
}

const (
	watchPause  = 2 * time.Second
	clearScreen = "\x1b[H\x1b[2J"
)

func (f statusFlags) execute(ctx context.Context, a admin.Admin) error {
	observer, err := status.Open(a.Config)
	if err != nil {
		return err
	}
	defer observer.Close()
	for {
		report := observer.Read(ctx)
		switch {
		case ctx.Err() != nil && f.Watch:
			return nil
		case ctx.Err() != nil:
			return errors.New("interrupted")
		case f.JSON:
			err = json.NewEncoder(a.Out).Encode(report)
		case f.Watch:
			_, err = fmt.Fprintln(a.Out, screen()+report.Text())
		default:
			_, err = fmt.Fprint(a.Out, report.Text())
		}
		switch {
		case err != nil:
			return err
		case !f.Watch && !report.Healthy:
			return fmt.Errorf("faults found: %d", report.Faults())
		case !f.Watch || service.Sleep(ctx, watchPause) != nil:
			return nil
		}
	}
}

// screen returns what makes room for the next reading: nothing, unless the output is a terminal.
func screen() string {
	if out, err := os.Stdout.Stat(); err == nil && out.Mode()&os.ModeCharDevice != 0 {
		return clearScreen
	}
	return ""
}

// observe adds the status page, /readyz and the pipeline's metrics to a service's port, and returns the work behind them.
func observe(command string, a admin.Admin, _ *slog.Logger, mux *http.ServeMux) func(context.Context) error {
	// A probe has its own connections, so that it does not queue behind a reading.
	observer, err := status.Open(a.Config)
	prober, proberErr := status.Open(a.Config)
	if err != nil || proberErr != nil {
		return func(context.Context) error { return cmp.Or(err, proberErr) }
	}
	needed := needs[command] // none for monitor, whose page is wanted most when a server is down
	if command == "run" {
		needed = []config.System{config.PostgresSystem, config.KafkaSystem, config.ClickHouseSystem}
	}
	mux.Handle("GET /readyz", prober.Ready(needed...))

	monitor := status.NewMonitor(observer.Read, command == "run" || command == "monitor")
	monitor.Handle(mux)
	prometheus.MustRegister(monitor)
	return func(ctx context.Context) error {
		defer observer.Close()
		defer prober.Close()
		monitor.Run(ctx)
		return nil
	}
}
