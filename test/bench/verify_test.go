package bench

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"treeline/test/gitlab"
	"treeline/test/stack"
)

// BenchmarkVerify times verify beside a running pipeline, and then has it find and mend
// four faults. The yardstick is a COPY of the table to a client that throws it away.
func BenchmarkVerify(b *testing.B) {
	r := newRig(b, gitlab.Config)
	r.must(gitlab.AddIssues(b.Context(), r.postgres, r.rows))
	r.exec("INSERT INTO label_links (label_id, target_id, target_type) SELECT 1 + (id * n) % 200, id, 'Issue' FROM issues, generate_series(1, id % 5 - 2) n")
	r.exec("VACUUM ANALYZE issues, label_links")
	r.exec("CHECKPOINT")
	pipeline := r.launch("run")
	r.wait(pipeline)

	// Under a configuration without views, the table's name stands for the table alone.
	s, alone := r.servers, filepath.Join(b.TempDir(), "alone.yml")
	r.must(os.WriteFile(alone, []byte(gitlab.TablesConfig(name, s.PostgresURL, s.KafkaBrokers, s.ClickHouseDatabaseURL(name), "state")), 0o644))
	runs := []func(){
		func() {
			_, err := r.postgres.PgConn().CopyTo(b.Context(), io.Discard, "COPY issues TO STDOUT")
			r.must(err)
		},
		func() { r.verify(alone, "issues") },
		func() { r.verify(r.config, "issues") },
	}
	const rounds = 5
	times := make([][]float64, len(runs))
	for range rounds {
		for i, run := range runs {
			start := time.Now()
			run()
			times[i] = append(times[i], time.Since(start).Seconds())
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[rounds/2] }
	b.Logf("%d issues, medians of %d: COPY %.1f s, verify of the table %.1f s, with its view %.1f s", r.rows, rounds, median(0), median(1), median(2))
	b.ReportMetric(median(1)/median(0), "table/COPY")
	b.ReportMetric(median(2)/median(0), "table+view/COPY")

	r.plantFaults()
	start := time.Now()
	output := r.verify(r.config, "--repair issues")
	b.ReportMetric(time.Since(start).Seconds(), "repair-s")
	for _, line := range []string{
		"3 differ\n  id=11: differs in title\n  id=12: missing\n  id=-13: extra\n", "public.issues: 3 rows mended",
		"1 differ\n  id=14: under a stale path\n", "hierarchy_issues: 1 rows mended",
	} {
		if !strings.Contains(output, line) {
			b.Fatalf("verify does not say %q:\n%s", line, output)
		}
	}
	r.checkIssues("siphon_issues", r.rows, description)
	r.checkIssues("hierarchy_issues", r.rows, path)
}

func (r *rig) verify(config, arguments string) string {
	r.b.Helper()
	command := exec.CommandContext(r.b.Context(), r.treeline, append([]string{"verify", "-c", config}, strings.Fields(arguments)...)...)
	output, err := command.CombinedOutput()
	if err != nil {
		r.b.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

// plantFaults makes one changed value, one missing row, one extra row and one stale path.
func (r *rig) plantFaults() {
	clickHouse, err := stack.OpenClickHouse(r.servers.ClickHouseDatabaseURL(name))
	r.must(err)
	defer func() { _ = clickHouse.Close() }()
	for _, sql := range []string{
		"INSERT INTO siphon_issues SELECT * REPLACE ('wrong' AS title, now64(6) AS _siphon_replicated_at) FROM siphon_issues WHERE id = 11",
		"ALTER TABLE siphon_issues DELETE WHERE id = 12 SETTINGS mutations_sync = 1",
		"INSERT INTO siphon_issues SELECT * REPLACE (-13 AS id) FROM (SELECT * FROM siphon_issues WHERE id = 13)",
		"INSERT INTO hierarchy_issues SELECT * REPLACE ('1/2/3/' AS traversal_path) FROM (SELECT * FROM hierarchy_issues FINAL WHERE id = 14)",
	} {
		r.must(clickHouse.Exec(r.b.Context(), sql))
	}
}
