package bench

import (
	"fmt"
	"testing"

	"treeline/test/gitlab"
)

// BenchmarkScale sends one transaction to a table and its view, and then one ten times as large.
// If cost is linear and memory bounded, the times are as one to ten and the peaks alike.
func BenchmarkScale(b *testing.B) {
	r := newRig(b, gitlab.Config).parked("scale", gitlab.Config)
	var seconds []float64
	total := 0
	for _, rows := range []int{r.rows, 10 * r.rows} {
		r.must(gitlab.AddIssues(b.Context(), r.postgres, rows))
		r.settle()
		total += rows
		m := r.meter()
		services := m.launch(r, viewServices...)
		r.awaitRows(r.name, "%issues", 2*total)
		trials{m.stop()}.print(fmt.Sprintf("one transaction of %d issues", rows))
		r.wait(services...)
		r.stop(services...)
		r.untilMerged()
		seconds = append(seconds, m.seconds)
	}
	r.checkIssues("hierarchy_issues", total, path)
	b.ReportMetric(seconds[1]/10/seconds[0], "cost-per-row-large/small")
}

const manyTables = 200

// BenchmarkTables drains the same backlog of issues from one table, and spread evenly over many.
func BenchmarkTables(b *testing.B) {
	r := newRig(b, gitlab.TablesConfig)
	r.must(gitlab.AddIssues(b.Context(), r.postgres, r.rows))
	want := r.pgValue("SELECT sum(id + author_id) FROM issues")
	var seconds []float64
	for _, tables := range []int{1, manyTables} {
		table := func(i int) string { return fmt.Sprintf("of%d_%d", tables, i%tables) }
		list := ""
		for i := range tables {
			r.exec("CREATE TABLE " + table(i) + " (LIKE issues, PRIMARY KEY (id))")
			list += "  - name: " + table(i) + "\n"
		}
		p := r.parked(fmt.Sprint("tables", tables), onlyTables(list))
		for i := range r.rows / rowsPerTransaction {
			r.exec(fmt.Sprintf("INSERT INTO %s SELECT * FROM issues WHERE id > %d AND id <= %d", table(i), i*rowsPerTransaction, (i+1)*rowsPerTransaction))
		}
		r.settle()

		m := p.meter()
		services := m.launch(p, tableServices...)
		p.awaitRows(p.name, "siphon%", r.rows)
		trials{m.stop()}.print(fmt.Sprintf("%d issues in %d tables", r.rows, tables))
		seconds = append(seconds, m.seconds)
		p.ch("SYSTEM FLUSH LOGS")
		fmt.Println("    inserts:", p.value("SELECT count() FROM system.query_log WHERE type = 'QueryFinish' AND query LIKE 'INSERT INTO `"+p.name+"`.`siphon%(`%' AND written_rows > 0"))
		p.wait(services...)
		if got := p.value("SELECT sum(id + author_id) FROM merge('^siphon')"); got != want {
			b.Fatalf("the rows in ClickHouse add up to %s, not %s", got, want)
		}
		p.untilMerged()
		p.printIdle(tableServices, services)
		p.stop(services...)
		p.remove()
	}
	b.ReportMetric(seconds[1]/seconds[0], "cost-per-row-many/one")
}
