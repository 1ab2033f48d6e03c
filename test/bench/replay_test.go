package bench

import (
	"os/exec"
	"time"
)

// timeReplay rebuilds the table and its view, which is the work that the backlog ended in.
func (r *rig) timeReplay() time.Duration {
	replay := exec.CommandContext(r.b.Context(), r.treeline, "replay", "issues", "hierarchy_issues", "-c", r.config)
	start := time.Now()
	if output, err := replay.CombinedOutput(); err != nil {
		r.b.Fatalf("%s: %v\n%s", replay, err, output)
	}
	return time.Since(start)
}
