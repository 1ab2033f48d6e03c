package stack

import (
	"context"
	"fmt"
	"os/exec"
	"time"
)

// AwaitPipeline runs "treeline wait". If one of the services exits meanwhile, it
// fails at once with that service's log instead of waiting out the timeout.
func AwaitPipeline(ctx context.Context, treeline, config string, timeout time.Duration, services ...*Process) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, p := range services {
		go func() {
			select {
			case <-p.Done():
				cancel(fmt.Errorf("%s %v exited; %s", p.name, p.args, p.LogTail()))
			case <-ctx.Done():
			}
		}()
	}
	err := run(exec.CommandContext(ctx, treeline, "wait", "-c", config, "--timeout", timeout.String()))
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, p := range services {
		err = fmt.Errorf("%w\n%s", err, p.LogTail())
	}
	return err
}
