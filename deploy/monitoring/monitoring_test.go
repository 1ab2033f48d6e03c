// Package monitoring holds the alert rules and the dashboard. Its tests keep them in step with the code and the runbook.
package monitoring

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"treeline/test/stack"
)

const root = "../.."

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	path, err := stack.Promtool(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if output, err := exec.CommandContext(t.Context(), path, args...).CombinedOutput(); err != nil {
		t.Fatalf("promtool: %v\n%s", err, output)
	}
}

func TestAlerts(t *testing.T) {
	promtool(t, "test", "rules", "alerts_test.yml")
	tests, runbook := read(t, "alerts_test.yml"), read(t, root+"/docs/runbook.md")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "alerts.yml"), -1) {
		if !strings.Contains(tests, "alertname: "+alert[1]+"\n") || !strings.Contains(runbook, "\n## "+alert[1]+"\n") {
			t.Errorf("%s lacks a test in which it fires, or its paragraph in the runbook", alert[1])
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	rules := []byte("groups:\n- name: dashboard\n  rules:\n")
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules = fmt.Appendf(rules, "  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	path := filepath.Join(t.TempDir(), "rules.yml")
	if err := os.WriteFile(path, rules, 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "check", "rules", path)
}

func TestMetricsExist(t *testing.T) {
	var source strings.Builder
	if err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			source.WriteString(read(t, path))
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	used := read(t, "alerts.yml") + read(t, "dashboard.json") + read(t, root+"/docs/monitoring.md")
	for _, metric := range regexp.MustCompile(`\b(treeline_\w+?)(_bucket|_count)?\b`).FindAllStringSubmatch(used, -1) {
		if !strings.Contains(source.String(), `"`+metric[1]+`"`) {
			t.Errorf("no code exports %s", metric[1])
		}
	}
}
