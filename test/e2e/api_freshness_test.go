package e2e

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	pb "treeline/schemas/treeline/v1"
)

// eventually asks for a count until the answer has the text.
func eventually(body, text string) step {
	return func(p *pipeline) {
		p.until("the API says "+text, func() bool { return strings.Contains(p.post("Count", body), text) })
	}
}

// inLedger changes the ledger's lines. The consumer has to be stopped.
func inLedger(assignment, where string) step {
	return ch("ALTER TABLE {name}.treeline_offsets UPDATE " + assignment + " WHERE " + where + " SETTINGS mutations_sync = 1")
}

// freshThroughout demands all that has been committed, again and again, for as long as a command runs.
func freshThroughout(body, count string, command ...string) step {
	return func(p *pipeline) {
		cmd, ended := exec.CommandContext(p.Context(), treeline, append(command, "-c", p.config)...), make(chan error, 1)
		p.must(cmd.Start())
		go func() { ended <- cmd.Wait() }()
		for len(ended) == 0 && !p.Failed() {
			replies("Count", body+`, "maxStaleness": "0s"}`, `"count":"`+count+`"`)(p)
		}
		if !p.Failed() {
			p.must(<-ended)
		}
	}
}

func TestFreshness(t *testing.T) {
	const (
		asUser4 = `{"view": "items", "path": "7/1/", "viewer": {"user": "4"}`
		noRule  = `{"view": "by_project", "path": "/"`
	)
	withRule := func(name, settings string, steps ...step) scenario {
		s := treeScenario(name, steps...)
		s.settings, s.services = settings+ruled, separate+" api"
		return s
	}
	runScenarios(t, []scenario{
		withRule("old permissions are refused", "max_lag: 3s\napi: {timeout: 3s}",
			stop("producer"), eventually(asUser4+"}", "max_lag demands"),
			replies("List", asUser4+`, "minAsOf": "2001-01-01T00:00:00Z"}`, "unavailable", "max_lag demands"),
			replies("Count", asUser4+`, "maxStaleness": "3600s"}`, `"count":"500"`), replies("Count", noRule+"}", `"count":"4000"`),
			start("producer"), eventually(asUser4+"}", `"count":"500"`),
		),
		withRule("an operator's commands keep answers fresh", "",
			freshThroughout(asUser4, "500", "replay", "links", "items", "namespace_traversal_paths"),
			freshThroughout(asUser4, "500", "snapshot", "items", "--rate", "250"),
		),
		withRule("rows newer than the rule's tables", "api: {timeout: 3s}",
			stop("consumer"), inLedger("needs = needs + 9000000000000000", "topic = '{name}.items'"), eventually(asUser4+`, "maxStaleness": "3600s"}`, "newer than siphon_links"),
			inLedger("needs = needs - 9000000000000000", "topic = '{name}.items'"), eventually(asUser4+`, "maxStaleness": "3600s"}`, `"count":"500"`),
			start("consumer"),
		),
		withRule("a mark from the future", "api: {timeout: 5s}",
			stop("producer"), stop("enricher"), stop("consumer"), inLedger("mark = mark + INTERVAL 1 HOUR", "true"),
			func(p *pipeline) {
				now := time.Now()
				for _, request := range []string{asUser4, noRule + `, "maxStaleness": "60s"`, noRule + `, "minAsOf": "` + now.Format(time.RFC3339) + `"`} {
					replies("Count", request+"}", "unavailable", "ahead of the API's clock")(p)
				}
				got, err := p.grpc().Count(p.Context(), &pb.CountRequest{View: "by_project", Path: "/"})
				if p.must(err); got.Count != 4000 || got.AsOf.AsTime().After(now) {
					p.Errorf("a request that demands nothing got %v", got)
				}
			},
			start("producer", "enricher", "consumer"), eventually(asUser4+`, "maxStaleness": "0s"}`, `"count":"500"`),
		),
	})
}
