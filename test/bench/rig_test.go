package bench

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"treeline/test/gitlab"
	"treeline/test/stack"
)

const (
	// name names the pipeline, and so its publication and its ClickHouse database.
	name        = "bench"
	waitTimeout = 30 * time.Minute
)

// rig is a private stack with a GitLab-shaped database.
type rig struct {
	b        *testing.B
	rows     int
	treeline string
	config   string
	servers  *stack.Stack
	postgres *pgx.Conn
}

// configurator is gitlab.Config or one of its like.
type configurator func(name, postgresURL, brokers, clickhouseURL, stateDir string) string

// newRig leaves the issues to the benchmark.
func newRig(b *testing.B, config configurator) *rig {
	return newSizedRig(b, config, func(rows int) gitlab.Size {
		size := gitlab.SizeFor(rows)
		size.Issues, size.MergeRequests = 0, 0
		return size
	})
}

func newSizedRig(b *testing.B, config configurator, size func(rows int) gitlab.Size) *rig {
	if b.N != 1 {
		b.Fatal("one run is a whole measurement; pass -benchtime 1x, as make bench does")
	}
	ctx, dir := b.Context(), b.TempDir()
	r := &rig{b: b, rows: benchRows(b), config: filepath.Join(dir, "treeline.yml")}

	binaries, err := stack.Build(ctx, dir)
	r.must(err)
	r.treeline = binaries.Treeline
	s, err := stack.Start(ctx, stack.Options{Devstack: binaries.Devstack})
	r.must(err)
	b.Cleanup(func() { r.must(s.Close()) })
	r.servers = s
	r.postgres, err = pgx.Connect(ctx, s.PostgresURL)
	r.must(err)
	b.Cleanup(func() { _ = r.postgres.Close(context.Background()) })

	r.must(gitlab.Create(ctx, r.postgres))
	r.must(gitlab.Fill(ctx, r.postgres, size(r.rows), 1))
	text := config(name, s.PostgresURL, s.KafkaBrokers, s.ClickHouseDatabaseURL(name), filepath.Join(dir, "state"))
	r.must(os.WriteFile(r.config, []byte(text), 0o644))

	b.ReportMetric(0, "ns/op") // hides the time of the whole run, which is mostly setting up
	return r
}

func benchRows(b *testing.B) int {
	setting := os.Getenv("BENCH_ROWS")
	if setting == "" {
		return 1_000_000
	}
	rows, err := strconv.Atoi(setting)
	if err != nil || rows <= 0 || rows%rowsPerTransaction != 0 {
		b.Fatalf("BENCH_ROWS is %q; set it to a positive multiple of %d", setting, rowsPerTransaction)
	}
	return rows
}

func (r *rig) must(err error) {
	r.b.Helper()
	if err != nil {
		r.b.Fatal(err)
	}
}

func (r *rig) exec(sql string) {
	r.b.Helper()
	_, err := r.postgres.Exec(r.b.Context(), sql)
	r.must(err)
}

// launch starts one of treeline's long-running commands.
func (r *rig) launch(command string) *stack.Process {
	r.b.Helper()
	p, err := stack.Launch(r.treeline, filepath.Join(r.servers.Dir, command+".log"), command, "-c", r.config)
	r.must(err)
	r.b.Cleanup(func() { r.must(p.Kill()) })
	return p
}

func (r *rig) wait(services ...*stack.Process) {
	r.b.Helper()
	r.must(stack.AwaitPipeline(r.b.Context(), r.treeline, r.config, waitTimeout, services...))
}
