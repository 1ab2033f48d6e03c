package bench

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"treeline/test/stack"
)

// bytesIn adds up the files below dir whose paths have the part. Kafka's indexes are sparse, and are left out.
func (r *rig) bytesIn(dir, part string) (sum float64) {
	r.must(fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.Contains(path, part) && !strings.HasSuffix(path, "index") {
			if info, err := entry.Info(); err == nil { // compaction may have removed it
				sum += float64(info.Size())
			}
		}
		return nil
	}))
	return sum
}

// printStorage prints what each issue takes after the first load.
func (q *queries) printStorage() {
	issues := float64(5 * q.rows)
	stored := func(dir, part string) float64 { return q.bytesIn(dir, part) / issues }
	kafka, state := q.servers.Kafka.Dir, filepath.Join(filepath.Dir(q.config), "state")
	fmt.Printf("bytes for each issue: its topic %.0f, the view's %.0f, the changelog %.0f, all topics %.0f; the view's store %.0f, all stores %.0f\n",
		stored(kafka, q.name+".public.issues-"), stored(kafka, q.name+".hierarchy_issues-"), stored(kafka, q.name+"._changelog.hierarchy_issues-"), stored(kafka, q.name+"."),
		stored(state, "hierarchy_issues/"), stored(state, ""))
	for _, shortcut := range []string{"hierarchy_issues__by_created_at_desc", "hierarchy_issues__counts"} {
		fmt.Printf("  %s: its topic %.0f, its changelog %.0f, its store %.0f\n", shortcut,
			stored(kafka, q.name+"."+shortcut+"-"), stored(kafka, q.name+"._changelog."+shortcut+"-"), stored(state, shortcut))
	}
	fmt.Println("bytes for each row in ClickHouse:", q.value(`SELECT groupArray((table, size)) FROM (SELECT table, round(sum(bytes_on_disk) / sum(rows)) AS size
		FROM system.parts WHERE active AND database = '`+q.name+`' AND (table = 'siphon_issues' OR startsWith(table, 'hierarchy_issues')) GROUP BY table)`))
}

// printUpdates prints what it costs to change a tenth of the issues, scattered over the table.
func (q *queries) printUpdates(services []*stack.Process) {
	updates, kafka := q.rows/2, q.servers.Kafka.Dir
	before := q.bytesIn(kafka, q.name+".")
	q.exec("UPDATE issues SET upvotes_count = upvotes_count + 1 WHERE id % 10 = 3")
	m := q.meter()
	m.watchAll(viewServices, services)
	q.wait(services...)
	trials{m.stop()}.print(fmt.Sprintf("%d updates, of %.0f bytes in Kafka", updates, (q.bytesIn(kafka, q.name+".")-before)/float64(updates)))
}
