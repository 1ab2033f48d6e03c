package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"treeline/admin"
)

type statusFlags struct{}

func (statusFlags) execute(context.Context, admin.Admin) error { return errors.ErrUnsupported }

// observe adds the status page, /readyz and the pipeline's metrics to a service's port, and returns the work behind them.
func observe(_ string, _ admin.Admin, _ *slog.Logger, _ *http.ServeMux) func(context.Context) error {
	return func(context.Context) error { return nil }
}
