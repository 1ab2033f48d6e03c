package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"treeline/test/gitlab"
)

// BenchmarkDelays times single changes that reach one issue of the view in different ways, in turn, on a pipeline that has nothing else to do.
func BenchmarkDelays(b *testing.B) {
	r := newSizedRig(b, func(name, postgresURL, brokers, clickhouseURL, stateDir string) string {
		const lookup = "      lookups:\n        project_visibility: {table: projects, from: project_id, value: visibility_level}\n"
		return strings.Replace(gitlab.Config(name, postgresURL, brokers, clickhouseURL, stateDir), "      arrays:\n", lookup+"      arrays:\n", 1)
	}, func(int) gitlab.Size { return gitlab.SizeFor(20_000) })
	services := r.launch(viewServices...)
	r.wait(services...)
	id := r.pgValue("SELECT min(id) FROM issues WHERE project_id IS NOT NULL")
	r.ch("CREATE MATERIALIZED VIEW arrivals ENGINE = Memory AS SELECT now64(6) AS at FROM hierarchy_issues WHERE id = " + id)
	of := func(column string) string { return "(SELECT " + column + " FROM issues WHERE id = " + id + ")" }
	kinds := []struct {
		name, sql string
		delays    []float64
	}{
		{name: "the row itself", sql: "UPDATE issues SET weight = %d WHERE id = " + id},
		{name: "a label", sql: "INSERT INTO label_links (id, label_id, target_id, target_type) VALUES (-%d, %[1]d, " + id + ", 'Issue')"},
		{name: "a lookup", sql: "UPDATE projects SET visibility_level = %d WHERE id = " + of("project_id")},
		{name: "a small move", sql: "UPDATE namespaces SET organization_id = %d WHERE id = " + of("namespace_id")},
	}
	random := rand.New(rand.NewPCG(1, 1))
	for round := range setting(b, "BENCH_ROUNDS", 15) {
		for i := range kinds {
			time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond) // out of step with the marks
			began := time.Now().UnixMicro()
			r.exec(fmt.Sprintf(kinds[i].sql, 1000+round))
			var arrived int64
			r.until(kinds[i].name+" has arrived", func() bool {
				time.Sleep(300 * time.Millisecond)
				r.must(r.clickHouse.QueryRow(b.Context(), fmt.Sprintf("SELECT min(toUnixTimestamp64Micro(at) AS micros) FROM arrivals WHERE micros > %d", began)).Scan(&arrived))
				return arrived != 0
			})
			kinds[i].delays = append(kinds[i].delays, float64(arrived-began)/1000)
		}
	}
	for _, k := range kinds {
		slices.Sort(k.delays)
		fmt.Printf("%-16s %4.0f ms (%.0f to %.0f), %.1f times the row's own\n", k.name, median(k.delays), k.delays[0], k.delays[len(k.delays)-1], median(k.delays)/median(kinds[0].delays))
	}
	r.stop(services...)
}
