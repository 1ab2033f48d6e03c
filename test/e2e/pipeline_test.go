package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/jackc/pgx/v5"

	"treeline/test/stack"
)

// pipeline is one test's Treeline. Its name is also that of its role and its two databases.
type pipeline struct {
	*testing.T
	name, dir, config string
	// binary runs its services and commands.
	binary string
	// settings is the configuration after the addresses.
	settings string
	// postgresURL is a superuser's, on the server that the sessions go to.
	postgresURL string
	// secURL is that of the second source, if there is one, for the pipeline's role.
	secURL string
	// clickhouseURL names the database, and clickhouseKeys are further keys of that section, each after a comma.
	clickhouseURL, clickhouseKeys string
	// brokers and kafkaKeys are the same for that section.
	brokers, kafkaKeys string
	// shards are the instances of its own, if it has any.
	shards []shard
	// replicas has a connection to each, if its database is replicated.
	replicas []clickhouse.Conn

	sessions   map[string]*pgx.Conn
	clickhouse clickhouse.Conn
	services   map[string]*stack.Process
	starts     int
}

var pipelines atomic.Int32

// newPipeline makes a database, with the given options, and a role that owns it and is no superuser.
func newPipeline(t *testing.T, options string) *pipeline {
	return newPipelineOn(t, servers.PostgresURL, options)
}

// startPostgres starts a server, with the programs in bin, that lasts as long as the test.
func startPostgres(t *testing.T, bin string) *stack.Postgres {
	server, err := servers.StartPostgres(t.Context(), bin)
	must(t, err)
	removeAfter(t, server.Server)
	return server
}

func removeAfter(t *testing.T, server *stack.Server) {
	t.Cleanup(func() {
		if err := server.Remove(); err != nil {
			t.Error(err)
		}
	})
}

func newPipelineOn(t *testing.T, postgresURL, options string) *pipeline {
	p := &pipeline{
		T: t, name: fmt.Sprintf("p%d", pipelines.Add(1)), dir: t.TempDir(), postgresURL: postgresURL, brokers: servers.KafkaBrokers, binary: treeline,
		sessions: map[string]*pgx.Conn{}, services: map[string]*stack.Process{},
	}
	var err error
	p.clickhouse, err = stack.OpenClickHouse(servers.ClickHouseURL)
	p.must(err)
	if err := p.clickhouse.Ping(t.Context()); err != nil { // or every later test would wait out its patience
		log, _ := os.ReadFile(servers.ClickHouse.Log)
		t.Fatalf("ClickHouse is down: %v\n%s", err, log)
	}
	p.clickhouseURL = servers.ClickHouseDatabaseURL(p.name)
	p.config = filepath.Join(p.dir, "treeline.yml")
	if partitions := os.Getenv("TREELINE_PARTITIONS"); partitions != "" {
		p.kafkaKeys = ", partitions: " + partitions
	}
	p.in(maintenance, "CREATE ROLE {name} LOGIN REPLICATION")
	p.in(maintenance, "CREATE DATABASE {name} OWNER {name} "+options)
	t.Cleanup(p.close)
	p.replicate()
	return p
}

func (p *pipeline) close() {
	for name, service := range p.services {
		if err := errors.Join(service.Thaw(), service.Stop()); err != nil {
			p.Errorf("%s did not stop cleanly: %v", name, err)
		}
	}
	if p.Failed() {
		p.Log(p.logs())
	}
	p.hangUp()
	if p.settings != "" {
		if output, status := p.command("teardown", "--yes"); status != 0 {
			p.Errorf("teardown: %s", output)
		}
	}
	p.in(maintenance, "DROP DATABASE {name} WITH (FORCE)") // refused while a slot is active
	if p.secURL != "" {
		p.in(maintenance, "DROP DATABASE IF EXISTS {name}_sec WITH (FORCE)")
	}
	p.hangUp()
	if p.shards == nil {
		onReplicas(ch("DROP DATABASE IF EXISTS {name} SYNC"))(p)
		p.must(p.clickhouse.Close())
	}
	for _, conn := range p.replicas {
		p.must(conn.Close())
	}
	for _, s := range p.shards {
		p.must(errors.Join(s.conn.Close(), s.Remove()))
	}
}

type shard struct {
	*stack.ClickHouse
	conn clickhouse.Conn
}

// sharded moves the pipeline, before it is configured, to the cluster "pair": two ClickHouse
// instances of its own, which it may stop and kill beside other tests. It talks to the first.
func sharded(p *pipeline) {
	instances, err := servers.StartShards(p.Context())
	p.must(err)
	p.moveTo(instances...)
	p.clickhouseKeys = ", cluster: pair"
}

// moveTo gives the pipeline ClickHouse instances of its own, and removes them with it.
func (p *pipeline) moveTo(instances ...*stack.ClickHouse) {
	p.must(p.clickhouse.Close())
	for _, instance := range instances {
		conn, err := stack.OpenClickHouse(instance.URL)
		p.must(err)
		p.shards = append(p.shards, shard{instance, conn})
	}
	p.clickhouse = p.shards[0].conn
	p.clickhouseURL = strings.TrimSuffix(p.shards[0].URL, "default") + p.name
}

// onShard takes the steps with ClickHouse's queries going to one shard, counted from 0.
func onShard(i int, steps ...step) step {
	return func(p *pipeline) {
		defer func(before clickhouse.Conn) { p.clickhouse = before }(p.clickhouse)
		p.clickhouse = p.shards[i].conn
		all(steps...)(p)
	}
}

func (p *pipeline) must(err error) {
	p.Helper()
	must(p.T, err)
}

func (p *pipeline) expand(s string) string { return strings.ReplaceAll(s, "{name}", p.name) }

func (p *pipeline) url(role, database string) string {
	u, err := url.Parse(p.postgresURL)
	p.must(err)
	u.User, u.Path = url.User(role), database
	return u.String()
}

// Sessions with other names are further ones of the application.
const (
	application = "application"
	superuser   = "superuser"
	maintenance = "maintenance" // a superuser's, in another database
)

func (p *pipeline) session(name string) *pgx.Conn {
	p.Helper()
	if p.sessions[name] == nil {
		address := p.url(p.name, p.name)
		switch name {
		case superuser:
			address = p.url("postgres", p.name)
		case maintenance:
			address = p.postgresURL
		case sec:
			address = p.secURL
		case secSuperuser:
			address = strings.Replace(p.secURL, "//"+p.name+"@", "//postgres@", 1)
		}
		conn, err := pgx.Connect(context.Background(), address+"?client_encoding=UTF8&statement_timeout=2min&jit=off&default_query_exec_mode=describe_exec")
		p.must(err)
		p.sessions[name] = conn
	}
	return p.sessions[name]
}

// hangUp closes all sessions. They open again on use.
func (p *pipeline) hangUp() {
	for _, conn := range p.sessions {
		_ = conn.Close(context.Background()) // the server may have gone
	}
	clear(p.sessions)
}

func (p *pipeline) in(session, sql string) {
	p.Helper()
	if _, err := p.session(session).Exec(context.Background(), p.expand(sql)); err != nil {
		p.Fatalf("%s: %v", sql, err)
	}
}

// pgValue returns a query's single value as text.
func (p *pipeline) pgValue(sql string) (value string) {
	p.Helper()
	p.must(p.session(superuser).QueryRow(context.Background(), "SELECT coalesce(("+p.expand(sql)+")::text, 'NULL')").Scan(&value))
	return value
}

func (p *pipeline) ch(sql string) {
	p.Helper()
	if err := p.clickhouse.Exec(context.Background(), p.expand(sql)); err != nil {
		p.Fatalf("%s: %v", sql, err)
	}
}

// chValue returns a query's single value as text.
func (p *pipeline) chValue(sql string) (value string) {
	p.Helper()
	if err := p.clickhouse.QueryRow(context.Background(), "SELECT ifNull(toString(("+p.expand(sql)+")), 'NULL')").Scan(&value); err != nil {
		p.Fatalf("%s: %v", sql, err)
	}
	return value
}

func (p *pipeline) configure(settings string) {
	if !strings.Contains("\n"+settings, "\nhttp:") {
		settings = "http: {listen: '127.0.0.1:0'}\n" + settings
	}
	p.settings = settings
	if p.secURL != "" {
		settings = fmt.Sprintf("sources: {sec: {url: %q}}\n%s", p.secURL, settings)
	}
	p.must(os.WriteFile(p.config, fmt.Appendf(nil, "name: %s\npostgres: {url: %q}\nkafka: {brokers: [%q]%s}\nclickhouse: {url: %q%s}\nstate_dir: %q\n%s\n",
		p.name, p.url(p.name, p.name), p.brokers, p.kafkaKeys, p.clickhouseURL, p.clickhouseKeys, filepath.Join(p.dir, "state"), settings), 0o600))
}

// start runs a command, which may have flags, as a service. Digits after its name tell instances apart.
func (p *pipeline) start(names ...string) {
	p.Helper()
	for _, name := range names {
		p.launch(name, p.config, nil)
	}
}

// launch starts a service with a configuration of its own, and with env as its whole environment unless that is nil.
func (p *pipeline) launch(name, config string, env []string, flags ...string) {
	p.Helper()
	p.starts++
	log := filepath.Join(p.dir, fmt.Sprintf("%02d-%s.log", p.starts, name))
	service, err := stack.LaunchWith(env, p.binary, log, slices.Concat(flags, strings.Fields(strings.TrimRight(name, "0123456789")), []string{"-c", config})...)
	p.must(err)
	p.services[name] = service
}

// logOf returns the log of a service's latest start.
func (p *pipeline) logOf(name string) string {
	paths, err := filepath.Glob(filepath.Join(p.dir, "*-"+name+".log"))
	p.must(err)
	text, err := os.ReadFile(paths[len(paths)-1])
	p.must(err)
	return string(text)
}

func (p *pipeline) stop(name string) {
	p.Helper()
	p.must(p.services[name].Stop())
	delete(p.services, name)
}

func (p *pipeline) kill(name string) {
	p.Helper()
	p.must(p.services[name].Kill())
	delete(p.services, name)
}

func (p *pipeline) logs() string {
	var all strings.Builder
	paths, err := filepath.Glob(filepath.Join(p.dir, "*.log"))
	p.must(err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		p.must(err)
		all.WriteString("--- " + filepath.Base(path) + "\n" + string(text))
	}
	return all.String()
}

// command runs a command to its end.
func (p *pipeline) command(args ...string) (output string, status int) {
	p.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience+time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, p.binary, append(args, "-c", p.config)...)
	text, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		p.must(err)
	}
	return string(text), cmd.ProcessState.ExitCode()
}

// expect runs a command, and checks its exit status and that it says each of the texts.
func (p *pipeline) expect(status int, command string, texts ...string) string {
	p.Helper()
	output, got := p.command(strings.Fields(command)...)
	if got != status {
		p.Fatalf("%s: exit status %d, want %d\n%s", command, got, status, output)
	}
	for _, text := range texts {
		if !strings.Contains(output, p.expand(text)) {
			p.Fatalf("%s does not say %q:\n%s", command, p.expand(text), output)
		}
	}
	return output
}

// patience only ends a test that hangs. No test depends on speed.
const patience = 2 * time.Minute

var waitCommand = "wait --timeout " + patience.String()

func (p *pipeline) wait() {
	p.Helper()
	p.expect(0, waitCommand)
}

func (p *pipeline) until(what string, reached func() bool) {
	p.Helper()
	for start := time.Now(); !reached(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > patience {
			p.Fatalf("never saw that %s", what)
		}
	}
}
