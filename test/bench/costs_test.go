package bench

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"treeline/test/stack"
)

var cpuSeconds = regexp.MustCompile(`(?m)^process_cpu_seconds_total (\S+)`)

func (r *rig) cpuOf(service *stack.Process) float64 {
	address, err := service.Address(r.b.Context())
	r.must(err)
	response, err := http.Get("http://" + address + "/metrics")
	r.must(err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	r.must(err)
	seconds, err := strconv.ParseFloat(string(cpuSeconds.FindSubmatch(text)[1]), 64)
	r.must(err)
	return seconds
}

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

func (r *rig) cpuOfAll(services []*stack.Process) (seconds []float64) {
	for _, service := range services {
		seconds = append(seconds, r.cpuOf(service))
	}
	return seconds
}

// printStorage prints what each issue takes after the first load.
func (q *queries) printStorage() {
	issues := float64(5 * q.rows)
	stored := func(dir, part string) float64 { return q.bytesIn(dir, part) / issues }
	kafka, state := q.servers.Kafka.Dir, filepath.Join(filepath.Dir(q.config), "state")
	fmt.Printf("bytes for each issue: its topic %.0f, the view's %.0f, the changelog %.0f, all topics %.0f; the view's store %.0f, all stores %.0f\n",
		stored(kafka, ".public.issues-"), stored(kafka, name+".hierarchy_issues-"), stored(kafka, "_changelog.hierarchy_issues-"), stored(kafka, name+"."),
		stored(state, "hierarchy_issues"), stored(state, ""))
	fmt.Println("bytes for each row in ClickHouse:", q.value(`SELECT groupArray((table, size)) FROM (SELECT table, round(sum(bytes_on_disk) / sum(rows)) AS size
		FROM system.parts WHERE active AND database = '`+name+`' AND table IN ('siphon_issues', 'hierarchy_issues') GROUP BY table)`))
}

// printCPU prints what the first load has cost the producer, the enricher and the consumer, and what an update does.
func (q *queries) printCPU(services []*stack.Process, loaded []float64) {
	issues, kafka := float64(5*q.rows), q.servers.Kafka.Dir
	before, earlier := q.bytesIn(kafka, name+"."), q.cpuOfAll(services)
	q.exec("UPDATE issues SET upvotes_count = upvotes_count + 1 WHERE id % 10 = 3")
	start, updates := time.Now(), issues/10
	q.wait(services...)
	fmt.Printf("%.0f updates took %.1f s, and %.0f bytes each in Kafka\n", updates, time.Since(start).Seconds(), (q.bytesIn(kafka, name+".")-before)/updates)
	for i, service := range []string{"producer", "enricher", "consumer"} {
		peak, err := services[i].PeakRSS()
		q.must(err)
		fmt.Printf("  %s: %.1f µs of CPU for each issue loaded, %.1f for each update; at most %d MiB\n", service, loaded[i]/issues*1e6, (q.cpuOf(services[i])-earlier[i])/updates*1e6, peak>>20)
	}
}
