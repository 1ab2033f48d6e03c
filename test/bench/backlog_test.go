package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"treeline/test/gitlab"
)

const (
	rowsPerTransaction = 100
	yardstickSlot      = "yardstick"
)

// BenchmarkBacklog times a stopped pipeline from its start until a backlog of
// issues is readable in ClickHouse, view included. The yardstick is pg_recvlogical,
// which reads the same WAL and throws it away. Then it times a replay of the same rows.
func BenchmarkBacklog(b *testing.B) {
	r := newRig(b, gitlab.Config)
	pipeline := r.launch("run")
	r.wait(pipeline)
	r.must(pipeline.Stop())

	r.writeBacklog()
	yardstick := r.drainWithRecvlogical()

	start := time.Now()
	pipeline = r.launch("run")
	r.wait(pipeline)
	elapsed := time.Since(start)
	check := func() {
		r.checkIssues("siphon_issues", r.rows, description)
		r.checkIssues("hierarchy_issues", r.rows, path)
	}
	check()
	replay := r.timeReplay()
	check()

	b.Logf("%d issues: pg_recvlogical %.1f s, treeline %.1f s, replay %.1f s", r.rows, yardstick.Seconds(), elapsed.Seconds(), replay.Seconds())
	b.ReportMetric(elapsed.Seconds()/replay.Seconds(), "replay/treeline")
	b.ReportMetric(float64(r.rows)/yardstick.Seconds(), "pg_recvlogical-rows/s")
	b.ReportMetric(float64(r.rows)/elapsed.Seconds(), "treeline-rows/s")
	b.ReportMetric(yardstick.Seconds()/elapsed.Seconds(), "treeline/pg_recvlogical")
}

func (r *rig) writeBacklog() {
	r.exec("SELECT pg_create_logical_replication_slot('" + yardstickSlot + "', 'pgoutput')")
	for range r.rows / rowsPerTransaction {
		r.must(gitlab.AddIssues(r.b.Context(), r.postgres, rowsPerTransaction))
	}
	// Left to PostgreSQL, this work would slow whichever reader it happened to meet.
	r.exec("VACUUM ANALYZE issues")
	r.exec("CHECKPOINT")
}

func (r *rig) drainWithRecvlogical() time.Duration {
	ctx := r.b.Context()
	var end string
	var published bool
	r.must(r.postgres.QueryRow(ctx, `
		SELECT pg_current_wal_flush_lsn()::text,
		       EXISTS (SELECT FROM pg_publication_tables WHERE pubname = $1 AND tablename = 'issues')`, name).Scan(&end, &published))
	if !published {
		r.b.Fatalf("publication %s lacks issues, so pg_recvlogical would have nothing to read", name)
	}
	drain := exec.CommandContext(ctx, filepath.Join(r.servers.PostgresBin, "pg_recvlogical"),
		"--dbname", r.servers.PostgresURL, "--slot", yardstickSlot, "--start", "--endpos", end, "--no-loop",
		"--option", "proto_version=1", "--option", "publication_names="+name, "--fsync-interval", "0", "--file", os.DevNull)
	start := time.Now()
	if output, err := drain.CombinedOutput(); err != nil {
		r.b.Fatalf("%s: %v\n%s", drain, err, output)
	}
	return time.Since(start)
}
