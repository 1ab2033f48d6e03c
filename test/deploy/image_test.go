package deploy

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestDockerfile(t *testing.T) {
	dockerfile := read(t, root, "deploy/Dockerfile")
	goVersion := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, root, "go.mod"))[1]
	user := regexp.MustCompile(`runAsUser: (\d+)`).FindStringSubmatch(read(t, chart, "values.yaml"))[1]
	for _, text := range []string{" golang:" + goVersion + "-", "\nUSER " + user + ":", "\nWORKDIR " + workDir + "\n"} {
		if !strings.Contains(dockerfile, text) {
			t.Errorf("the Dockerfile lacks %q", text)
		}
	}
}

func TestBuildContextHoldsEveryPackage(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "treeline/cmd/treeline").Output()
	must(t, err)
	rules := strings.Split(read(t, root, ".dockerignore"), "\n")
	for _, name := range strings.Fields(string(packages)) {
		dir, ours := strings.CutPrefix(name, "treeline/")
		if ours && !slices.ContainsFunc(rules, func(rule string) bool { return strings.HasPrefix("!"+dir+"/", rule+"/") }) {
			t.Errorf("the image's build would miss %s; add it to .dockerignore", dir)
		}
	}
}
