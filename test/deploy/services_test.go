package deploy

import (
	"os"
	"slices"
	"strings"
	"testing"

	"treeline/pkg/config"
	"treeline/pkg/web"
)

// The image's working directory, and what the defaults make of it.
const (
	workDir    = "/treeline"
	configPath = workDir + "/treeline.yml"
)

// needs lists each service's systems.
var needs = map[string][]config.System{
	"producer": {config.PostgresSystem, config.KafkaSystem},
	"enricher": {config.KafkaSystem},
	"consumer": {config.KafkaSystem, config.ClickHouseSystem},
	"api":      {config.ClickHouseSystem},
	"monitor":  {config.PostgresSystem, config.KafkaSystem, config.ClickHouseSystem},
}

// load reads a configuration as a container with these arguments and no other variables would.
// The service must be able to reach its own systems, and no other.
func load(t *testing.T, args []string, text string, env map[string]string) *config.Config {
	t.Helper()
	c := parse(t, text, env)
	for _, system := range needs["monitor"] {
		switch err, needed := c.Need(system), slices.Contains(needs[args[0]], system); {
		case needed && err != nil:
			t.Error(err)
		case !needed && err == nil:
			t.Errorf("it can reach %s, which it has no use for", system)
		}
	}
	for _, arg := range args {
		if address, ok := strings.CutPrefix(arg, "--listen="); ok {
			c.HTTP.Listen = address
		}
	}
	if web.Loopback(c.HTTP.Listen) || !strings.HasSuffix(c.HTTP.Listen, ":8080") {
		t.Errorf("it listens on %s, where nothing outside the container looks for it", c.HTTP.Listen)
	}
	if len(c.HTTP.Tokens) == 0 || slices.Contains(c.HTTP.Tokens, "") {
		t.Error("it has no token")
	}
	return c
}

func parse(t *testing.T, text string, env map[string]string) *config.Config {
	t.Helper()
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		t.Setenv(name, "") // to have it restored
	}
	os.Clearenv()
	for name, value := range env {
		t.Setenv(name, value)
	}
	c, err := config.Parse([]byte(text))
	must(t, err)
	return c
}
