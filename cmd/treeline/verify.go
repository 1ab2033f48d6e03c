package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"treeline/admin"
	"treeline/admin/verify"
	"treeline/pkg/config"
)

type verifyFlags struct {
	Tables  []string      `arg:"" optional:"" name:"table" help:"Tables, each with the views of its rows, or views. All if there are none."`
	Repair  bool          `help:"Mend what differs, through the pipeline."`
	Timeout time.Duration `default:"60s" help:"How long to wait for a pipeline that makes no headway, or for a lock."`
}

func (f verifyFlags) execute(ctx context.Context, a admin.Admin) error {
	if f.Timeout <= 0 {
		return config.Invalid(errors.New("--timeout must be above 0; write a duration such as 60s"))
	}
	return verify.Run(ctx, a, f.Tables, verify.Options{Patience: f.Timeout, Repair: f.Repair})
}

// verifier returns the background pass.
func verifier(a admin.Admin, log *slog.Logger) func(context.Context) error {
	return func(ctx context.Context) error { return verify.Background(ctx, a, log) }
}
