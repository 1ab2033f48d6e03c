package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Binaries are the paths of the module's programs.
type Binaries struct{ Treeline, Devstack string }

// Build compiles both programs into dir. The working directory must lie within
// the module, as that of a test does.
func Build(ctx context.Context, dir string) (Binaries, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Binaries{}, err
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", dir+string(filepath.Separator),
		"treeline/cmd/treeline", "treeline/cmd/devstack")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if err := run(build); err != nil {
		return Binaries{}, err
	}
	return Binaries{Treeline: filepath.Join(dir, "treeline"), Devstack: filepath.Join(dir, "devstack")}, nil
}

// run runs cmd to its end, and quotes the end of its output if it fails.
func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, lastLines(output))
	}
	return nil
}
