package deploy

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"treeline/test/stack"
)

const root = "../.."

// tool is a program, and the conda-forge package that holds it.
type tool struct{ program, pkg, version string }

var (
	helm    = tool{"helm", "kubernetes-helm", "4.2.0"}
	compose = tool{"docker-compose", "docker-compose", "5.5.1"}
)

// find prefers the pinned version, which it installs on first use, to one on PATH.
func (tool tool) find(t *testing.T) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	dir := filepath.Join(cache, "treeline", tool.program+"-"+tool.version)
	pinned := filepath.Join(dir, "bin", tool.program)
	must(t, os.MkdirAll(filepath.Dir(dir), 0o755))
	unlock, err := stack.Lock(t.Context(), dir+".lock")
	must(t, err)
	defer unlock()

	if _, err := os.Stat(pinned); err == nil {
		return pinned
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		path, err := exec.LookPath(tool.program)
		if err != nil {
			t.Skipf("neither %s nor micromamba, which would install it, is on PATH", tool.program)
		}
		return path
	}
	partial := dir + ".partial" // an entry of the cache is there whole or not at all
	must(t, os.RemoveAll(partial))
	install := exec.CommandContext(t.Context(), "micromamba", "create", "--yes", "--quiet", "--prefix", partial,
		"--override-channels", "--channel", "conda-forge", tool.pkg+"="+tool.version)
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", install, err, output)
	}
	must(t, os.Rename(partial, dir))
	return pinned
}

// run returns what the tool prints. It sees none of this user's settings.
func (tool tool) run(t *testing.T, args ...string) ([]byte, error) {
	t.Helper()
	var complaint bytes.Buffer
	cmd := exec.CommandContext(t.Context(), tool.find(t), args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, &complaint
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w\n%s%s", tool.program, strings.Join(args, " "), err, output, &complaint)
	}
	return output, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}
