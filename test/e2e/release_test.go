package e2e

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"treeline/test/stack"
)

// TestRelease takes both ways to a binary from a clone of this working tree, and deletes the clone before using them.
func TestRelease(t *testing.T) {
	t.Parallel()
	const version = "v0.9.9"
	tree, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	clone, name := filepath.Join(dir, "clone"), fmt.Sprintf("treeline-%s-%s-%s", version, runtime.GOOS, runtime.GOARCH)

	runIn(t, dir, "git", "init", "--quiet", "--bare", "origin.git")
	git := func(args ...string) string {
		return runIn(t, tree, "git", append([]string{"--git-dir", filepath.Join(dir, "origin.git"), "--work-tree", tree, "-c", "user.name=test", "-c", "user.email="}, args...)...)
	}
	git("add", "--all")
	git("commit", "--quiet", "--message", "The working tree")
	git("tag", version)
	stamp := fmt.Sprintf("treeline %s (commit %.12s, ", version, git("rev-parse", "HEAD"))
	runIn(t, dir, "git", "clone", "--quiet", "file://"+filepath.Join(dir, "origin.git"), clone)

	runIn(t, clone, "make", "build", "release", "RELEASE_FLAGS=") // -trimpath would compile every dependency again
	runIn(t, clone, "go", "build", "-buildvcs=true", "-o", filepath.Join(dir, "plain"), "./cmd/treeline")
	runIn(t, dir, "mv", "clone/bin", "clone/dist", ".")
	runIn(t, dir, "rm", "-rf", "clone", "origin.git")
	runIn(t, dir, "tar", "-xzf", "dist/"+name+".tar.gz")

	sum := sha256.Sum256([]byte(runIn(t, dir, "cat", "dist/"+name+".tar.gz")))
	if got, want := runIn(t, dir, "cat", "dist/SHA256SUMS"), fmt.Sprintf("%x  %s.tar.gz\n", sum, name); got != want {
		t.Errorf("SHA256SUMS holds %q, want %q", got, want)
	}
	unpacked := filepath.Join(dir, name)
	runIn(t, unpacked, "ls", "README.md", "docs/deploy.md", "docker-compose.yml", "deploy/Dockerfile", "deploy/helm/treeline/Chart.yaml")
	for _, binary := range []string{"plain", "bin/treeline", name + "/treeline"} {
		if got := runIn(t, dir, "./"+binary, "--version"); !strings.HasPrefix(got, stamp) {
			t.Errorf("%s says %q, want %q first", binary, got, stamp)
		}
	}

	for origin, binary := range map[string]string{"archive": filepath.Join(unpacked, "treeline"), "clone": filepath.Join(dir, "bin/treeline")} {
		t.Run(origin, func(t *testing.T) {
			p := newPipeline(t, "")
			p.static(binary)
			p.replicateSample(binary, filepath.Join(unpacked, "deploy/compose"))
		})
	}
}

// replicateSample runs a binary in the pipeline's directory, on the database and the tables of the Compose file.
func (p *pipeline) replicateSample(binary, samples string) {
	sample := strings.Replace(runIn(p.T, samples, "cat", "sample.sql"), "DATABASE sample", "DATABASE {name}", 1)
	p.in(superuser, "BEGIN;"+sample+"ROLLBACK") // its role would outlast the test, so the pipeline's own takes that place
	_, schema, _ := strings.Cut(sample, "SET ROLE treeline;")
	_, settings, _ := strings.Cut(runIn(p.T, samples, "cat", "treeline.yml"), "\ntables:")
	p.in(application, schema)
	p.configure("tables:" + settings)
	runIn(p.T, p.dir, binary, "init", "--preset", "gitlab") // from a file that must be built in
	runIn(p.T, p.dir, binary, "check")

	service, err := stack.Launch("sh", filepath.Join(p.dir, "run.log"), "-c", `cd "$0" && exec "$1" run`, p.dir, binary)
	p.must(err)
	p.services["run"] = service
	const below = "SELECT count() FROM {name}.hierarchy_issues FINAL WHERE startsWith(traversal_path, '2/')"
	arrived := func(issues string) {
		runIn(p.T, p.dir, binary, strings.Fields(waitCommand)...)
		p.equalTables("namespaces")
		p.equal("siphon_issues", "SELECT id, namespace_id, title, state_id, created_at FROM issues")
		chIs(below, issues)(p)
	}
	arrived("400")
	p.in(application, "UPDATE namespaces SET parent_id = 2 WHERE id = 3; INSERT INTO issues (namespace_id, title) VALUES (4, 'New')")
	arrived("801")
}

func (p *pipeline) static(binary string) {
	if runtime.GOOS != "linux" { // elsewhere every program loads the system's library
		return
	}
	file, err := elf.Open(binary)
	p.must(err)
	libraries, err := file.ImportedLibraries()
	p.must(err)
	p.must(file.Close())
	if len(libraries) > 0 {
		p.Errorf("the binary needs %q", libraries)
	}
}

// runIn returns the output of a program that must succeed. git sees none of this user's settings.
func runIn(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "CGO_ENABLED=0")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}
