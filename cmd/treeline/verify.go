package main

import (
	"context"
	"errors"
	"log/slog"

	"treeline/admin"
)

type verifyFlags struct{}

func (verifyFlags) execute(context.Context, admin.Admin) error { return errors.ErrUnsupported }

// verifier returns the background pass.
func verifier(_ admin.Admin, _ *slog.Logger) func(context.Context) error {
	return func(context.Context) error { return nil }
}
