package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"treeline/test/gitlab"
	"treeline/test/stack"
)

// onlyTables returns the configuration of a pipeline with the given list of tables.
func onlyTables(list string) configurator {
	return func(name, postgresURL, brokers, clickhouseURL, stateDir string) string {
		addresses, _, _ := strings.Cut(gitlab.TablesConfig(name, postgresURL, brokers, clickhouseURL, stateDir), "tables:")
		return addresses + "tables:\n" + list
	}
}

// BenchmarkIdle starts a pipeline of many empty tables for the first time, and then leaves it alone. With BENCH_RELEASE, the last release follows on fresh servers.
func BenchmarkIdle(b *testing.B) {
	var seconds float64
	b.Run("now", func(b *testing.B) { seconds = idleTables(newRig(b, gitlab.TablesConfig)) })
	if os.Getenv("BENCH_RELEASE") == "" || seconds == 0 {
		return
	}
	b.Run("released", func(b *testing.B) {
		r := newRig(b, gitlab.TablesConfig)
		var err error
		r.treeline, err = stack.BuildRelease(b.Context(), b.TempDir())
		r.must(err)
		b.ReportMetric(idleTables(r)/seconds, "first-start-released/now")
	})
}

// idleWindow is long enough for the work that comes only every minute.
const idleWindow = time.Minute

// idleTables returns the seconds that the first start took.
func idleTables(r *rig) float64 {
	tables := setting(r.b, "BENCH_TABLES", 1000)
	var list strings.Builder
	for i := range tables {
		r.exec(fmt.Sprintf("CREATE TABLE idle%d (LIKE issues, PRIMARY KEY (id))", i))
		fmt.Fprintf(&list, "  - name: idle%d\n", i)
	}
	r.settle()
	r = r.another("idle", onlyTables(list.String()))
	start := r.meter()
	services := start.launch(r, "run")
	r.wait(services...)
	trials{start.stop()}.print(fmt.Sprintf("the first start of %d tables", tables))

	time.Sleep(idleWindow / 2)
	logs := filepath.Join(r.servers.Dir, "kafka")
	before, idle := r.bytesIn(logs, ".log"), r.meter()
	idle.watchAll([]string{"run"}, services)
	time.Sleep(idleWindow)
	trials{idle.stop()}.print("idle")
	fmt.Printf("    %.2f GB a day into Kafka\n", (r.bytesIn(logs, ".log")-before)/idle.seconds*86400/1e9)

	r.must(gitlab.AddIssues(r.b.Context(), r.postgres, rowsPerTransaction))
	r.exec(fmt.Sprintf("INSERT INTO idle%d TABLE issues", tables-1))
	r.wait(services...)
	if got := r.value(fmt.Sprintf("SELECT sum(id) FROM siphon_idle%d FINAL", tables-1)); got != r.pgValue("SELECT sum(id) FROM issues") {
		r.b.Fatalf("after the rest, rows have arrived whose ids add up to %s", got)
	}
	r.stop(services...)
	return start.seconds
}
