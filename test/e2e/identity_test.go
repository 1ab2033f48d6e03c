package e2e

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

const (
	joined       = "joined the group"
	notOurTopics = "belong to another pipeline"
	notOurTable  = "ClickHouse table siphon_"
)

// second is another pipeline beside p, with its own database on the given server. The changes are to its configuration.
func second(p *pipeline, postgresURL, schema string, changes ...step) *pipeline {
	q := newPipelineOn(p.T, postgresURL, "")
	q.in(application, schema)
	q.configure(p.settings)
	all(changes...)(q)
	q.settings = "" // so that its cleanup tears nothing down
	return q
}

func namedAs(p *pipeline) step { return edit("name: {name}", "name: "+p.name) }
func onClickHouseOf(p *pipeline) step {
	return func(q *pipeline) { edit(q.clickhouseURL, p.clickhouseURL)(q) }
}

var withoutPostgresURL = edit("postgres: {url: ", "postgres: {url: '${UNSET}'} #")

// fakeKafka starts brokers that last as long as the test.
func fakeKafka(t *testing.T, options ...kfake.Opt) string {
	cluster, err := kfake.NewCluster(options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()[0]
}

func onOwnKafka(p *pipeline) { edit(servers.KafkaBrokers, fakeKafka(p.T, kfake.NumBrokers(1)))(p) }

// allRefused expects each command to fail with the text. A service that gets as far as joining a group is stopped there.
func allRefused(text string, commands ...string) step {
	return func(p *pipeline) {
		for _, command := range commands {
			ctx, cancel := context.WithTimeout(p.Context(), patience)
			var output strings.Builder
			cmd := exec.CommandContext(ctx, treeline, append(strings.Fields(command), "-c", p.config)...)
			cmd.Stderr = writerFunc(func(b []byte) {
				output.Write(b)
				if strings.Contains(output.String(), joined) {
					cancel()
				}
			})
			err := cmd.Run()
			cancel()
			if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(output.String(), text) {
				p.Fatalf("%s ended with %v, and was to say %q:\n%s", command, err, text, &output)
			}
		}
	}
}

// unnoticed expects the steps to fence no writer, to join no group, and to leave no request or report.
func unnoticed(steps ...step) step {
	traces := func(p *pipeline) (traces []string) {
		for _, r := range p.records(p.name + "._control") {
			if r.Value != nil {
				traces = append(traces, string(r.Key))
			}
		}
		for line := range strings.Lines(p.logs()) {
			if strings.Contains(line, streaming) || strings.Contains(line, joined) {
				traces = append(traces, line)
			}
		}
		return traces
	}
	return func(p *pipeline) {
		before := traces(p)
		all(steps...)(p)
		if after := traces(p); len(after) != len(before) {
			p.Fatalf("the pipeline was disturbed; before:\n%q\nafter:\n%q", before, after)
		}
	}
}

// on takes the steps with another pipeline.
func on(q *pipeline, steps ...step) step { return func(*pipeline) { all(steps...)(q) } }

var noDatabase = chIs("SELECT count() FROM system.databases WHERE name = '{name}'", "0")

// emptyClickHouse leaves the pipeline with nothing at clickhouse.url.
var restoreFromDump = all(dropSlot, (*pipeline).hangUp, in(maintenance, "DROP DATABASE {name} WITH (FORCE)", "CREATE DATABASE {name} OWNER {name}"), sql(tableT, "DELETE FROM t WHERE id = 2"))

func TestOneKafka(t *testing.T) {
	elsewhere := startPostgres(t, servers.PostgresBin).URL
	runScenarios(t, []scenario{
		treeScenario("staging beside production", func(p *pipeline) {
			q := second(p, elsewhere, tree, namedAs(p))
			unnoticed(on(q,
				allRefused(notOurTopics, "run", "producer", "enricher", "consumer", "snapshot --all", "replay t", "verify --repair", "wait", "status", "check", "teardown --yes --force"),
				withoutPostgresURL, allRefused("are filling a ClickHouse database that is not", "consumer", "replay t"), noDatabase, untouched,
			))(p)
		}),
		{name: "staging while production is down", steps: []step{stopped(func(p *pipeline) {
			q := second(p, elsewhere, tableT, namedAs(p))
			unnoticed(on(q, allRefused(notOurTopics, "run", "producer", "consumer", "snapshot --all"), fails("teardown --yes", "nothing was removed", "--force"), noDatabase, untouched))(p)
		}), withoutReload(sql("UPDATE t SET v = 'still ours'"))}},
		{name: "teardown with the wrong database", steps: []step{func(p *pipeline) {
			q := second(p, servers.PostgresURL, tableT, namedAs(p), onClickHouseOf(p))
			withoutReload(unnoticed(on(q, fails("teardown --yes", "nothing was removed", notOurTopics))), sql("DELETE FROM t WHERE id = 1"))(p)
		}}},
		{name: "a move to a new ClickHouse", services: separate, steps: []step{withoutReload(kill("consumer"), emptyClickHouse, sql("DELETE FROM t WHERE id = 1"), start("consumer"))}},
		{name: "a new database and a new ClickHouse at once", steps: []step{
			stopped(restoreFromDump, emptyClickHouse, fails("run", "teardown --force"), succeeds("teardown --yes --force")),
		}},
	})
}

// A copy of a server's files has the same system identifier.
func TestClonedServer(t *testing.T) {
	t.Parallel()
	production := startPostgres(t, servers.PostgresBin)
	p := newPipelineOn(t, production.URL, "")
	p.in(application, tableT)
	use := func(url string) step {
		return func(p *pipeline) { p.hangUp(); p.postgresURL = url; p.configure(justT) }
	}
	all(use(production.URL), start("run"), wait)(p)
	clone, err := servers.StartStandby(t.Context(), production, "clone")
	p.must(err)
	removeAfter(t, clone.Server)
	all(
		use(clone.URL), in(maintenance, "SELECT pg_promote()"), unnoticed(allRefused(notOurTopics, "teardown --yes", "producer", "snapshot --all")),
		stop("run"), fails("teardown --yes", "nothing was removed"),
		use(production.URL), withoutReload(start("run"), sql("DELETE FROM t WHERE id = 1")), tables("t"),
	)(p)
}

func TestOneClickHouse(t *testing.T) {
	elsewhere := startPostgres(t, servers.PostgresBin).URL
	readers := []string{"wait", "consumer", "api", "run", "status", "verify", "check"}
	runScenarios(t, []scenario{
		{name: "another name", steps: []step{func(p *pipeline) {
			on(second(p, elsewhere, tableT, onClickHouseOf(p)), allRefused("is filled from topic "+p.name, readers...), untouched)(p)
		}}},
		{name: "the same name", steps: []step{func(p *pipeline) {
			q := second(p, elsewhere, tableT, namedAs(p), onClickHouseOf(p), onOwnKafka)
			all(on(q, allRefused(notOurTable, readers...)), stopped(on(q, allRefused(notOurTable, readers...), untouched)))(p)
			on(q, withoutPostgresURL)(p)
			all(wait, on(q, allRefused("from another Kafka", "consumer", "api")))(p)
		}}},
		{name: "tables that do not collide", steps: []step{func(p *pipeline) {
			q := second(p, elsewhere, tableU, onClickHouseOf(p), edit("{name: t}", "{name: u}"))
			all(on(q, start("run"), wait, succeeds("verify"), stop("run"), succeeds("teardown --yes")), chIs("SELECT count() > 0 FROM {name}.siphon_u", "1"))(p)
		}}},
		{name: "kept tables filled from another database", steps: []step{stopped(succeeds("teardown --yes"), sql("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"), restoreFromDump)}},
	})
}

func TestSeveralServers(t *testing.T) {
	t.Parallel()
	other, err := servers.StartClickHouse(t.Context(), nil)
	must(t, err)
	removeAfter(t, other.Server)
	host := func(url string) string { return strings.TrimSuffix(url[strings.Index(url, "@")+1:], "/default") }
	first, next := host(servers.ClickHouseURL), host(other.URL)
	p := newPipeline(t, "")
	p.in(application, tableT)
	for _, hosts := range []string{first + "," + next, balance(p, first, next)} {
		p.configure(justT)
		all(edit(first, hosts), allRefused("leads to several servers", "check", "consumer", "api"), noDatabase)(p)
	}
	p.configure(justT)
	all(edit(first, first+","+balance(p, first)), start("run"), wait, tables("t"))(p)
}

// balance returns the address of a proxy that gives its connections to the servers in turn.
func balance(p *pipeline, addresses ...string) string {
	turn := 0
	return listen(p, func(client net.Conn) {
		turn++
		go forward(client, addresses[turn%len(addresses)])
	})
}

// listen hands each connection to accept, one at a time.
func listen(p *pipeline, accept func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	p.must(err)
	p.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			accept(client)
		}
	}()
	return listener.Addr().String()
}

func madeByHand(topic string, settings map[string]*string) step {
	return func(p *pipeline) {
		p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
			_, err := admin.CreateTopic(ctx, 1, 1, settings, p.expand(topic))
			p.must(err)
		})
		// The controller answers before the broker knows.
		p.until(topic+" is listed", func() bool { return slices.Contains(p.topics(), p.expand(topic)) })
	}
}

func TestTopicSettings(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, "")
	p.in(application, tree)
	p.configure(treeSettings(byIDs))
	all(
		madeByHand("{name}._checkpoint", map[string]*string{"cleanup.policy": new("delete")}),
		madeByHand("{name}.public.t", map[string]*string{"cleanup.policy": new("compact,delete"), "retention.ms": new("3600000")}),
		madeByHand("{name}._changelog.items", map[string]*string{"cleanup.policy": new("compact"), "delete.retention.ms": new("1000")}),
		fails("check", "{name}._checkpoint has cleanup.policy=delete", "{name}.public.t has retention.ms=3600000", "{name}._changelog.items has delete.retention.ms=1000", "kafka-configs.sh"),
		start("run"), wait, sameViews, succeeds("check"),
	)(p)
}

func TestLaggingRegistry(t *testing.T) {
	t.Parallel()
	registry := srfake.New()
	t.Cleanup(registry.Close)
	behind, err := url.Parse(registry.URL())
	if err != nil {
		t.Fatal(err)
	}
	var lagging atomic.Bool
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if lagging.Load() && strings.HasPrefix(r.URL.Path, "/schemas/ids/") {
			http.Error(w, `{"error_code": 40403, "message": "Schema not found"}`, http.StatusNotFound)
			return
		}
		httputil.NewSingleHostReverseProxy(behind).ServeHTTP(w, r)
	}))
	t.Cleanup(node.Close)
	lag := func(on bool) step { return func(*pipeline) { lagging.Store(on) } }

	p := newPipeline(t, "")
	p.in(application, tree)
	p.configure(treeSettings(byIDs))
	all(
		edit("kafka: {", "kafka: {schema_registry: '"+node.URL+"', "), start("run"), wait,
		lag(true), sql("ALTER TABLE t ADD n int; UPDATE t SET n = 1 WHERE id < 10"),
		heldUp("consumer: read schema"), heldUp("enricher: read schema"), lag(false), wait, sameViews,
	)(p)
}
