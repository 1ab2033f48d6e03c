package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Release is the commit of the last release. What it stored must open unchanged.
const Release = "26e4258ff32a54cfea58fa11a7cbc208b55e3ffd"

// BuildRelease compiles Release's treeline from the git history into dir, and returns its path.
func BuildRelease(ctx context.Context, dir string) (string, error) {
	root, err := exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel").Output()
	if err != nil {
		return "", fmt.Errorf("the release is built from the git history, which is not here (%w); run this in a clone of the repository", err)
	}
	source, archive, binary := filepath.Join(dir, "source"), filepath.Join(dir, "source.tar"), filepath.Join(dir, "treeline")
	if err := run(exec.CommandContext(ctx, "git", "-C", strings.TrimSpace(string(root)), "archive", "--output", archive, Release)); err != nil {
		return "", fmt.Errorf("this clone lacks the release's commit %.7s; if it is shallow, run git fetch --unshallow: %w", Release, err)
	}
	if err := os.Mkdir(source, 0o755); err != nil {
		return "", err
	}
	if err := run(exec.CommandContext(ctx, "tar", "-xf", archive, "-C", source)); err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", binary, "./cmd/treeline")
	build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	return binary, run(build)
}
