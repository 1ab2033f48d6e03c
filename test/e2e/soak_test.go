package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	pb "treeline/schemas/treeline/v1"
)

// The mixer has its way with t. ticks only grows, so an audit must see each of its rows once; the generated column
// has each one read by key. The 2000 below zero are there from the start, and stay under root 1 through every move.
// No view reads seldom, which rests between its few writes. The rows of sales change their sort values and their partitions,
// and the 300 below zero are never deleted.
const (
	soakSchema = `
		CREATE TABLE namespaces (id int PRIMARY KEY, parent int); INSERT INTO namespaces VALUES (1, NULL), (10, 1), (20, 1), (100, 10);
		CREATE TABLE t (id int PRIMARY KEY, token text DEFAULT '` + secret + `', home int DEFAULT 100); INSERT INTO t VALUES (0);
		CREATE TABLE ticks (id serial PRIMARY KEY, home int, twice int GENERATED ALWAYS AS (2 * id) STORED, lasting bool DEFAULT false);
		INSERT INTO ticks (id, home, lasting) SELECT generate_series(-2000, -1), 100, true;
		CREATE TABLE seldom (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
		CREATE TABLE sales (id int PRIMARY KEY, customer int, sold date DEFAULT '2020-01-01', note text);
		INSERT INTO sales SELECT generate_series(-300, 100); UPDATE sales SET note = '` + planted + `' WHERE id IN (-1, 0);
		CREATE TABLE links (id serial PRIMARY KEY, tick int, label int);` + secretsSchema
	soakSettings = `
forget_after: 48s
tables: [{name: t, exclude: [token]}, {name: namespaces}, {name: ticks}, {name: links}, {name: seldom},
  {name: sales, order_by: [customer], partition_by: {year: sold}}, ` + secretsTables + `]
hierarchy:
  table: namespaces
  parent: parent
  views:
    - {name: items, table: t, namespace: home}
    - {name: ticked, table: ticks, namespace: home, arrays: {labels: {table: links, parent: tick, value: label}}, orders: [lasting desc], counts: {by: [lasting]}}
    - {name: shown_docs, table: docs, ` + secretsView + `, restricted: {when: confidential, visibility: "` + secretsRule + `"}}
    - {name: shown_notes, table: notes, ` + secretsView + `, visibility: "NOT confidential OR ` + secretsRule + `"}`
	planted        = "K7QXW2ZJ4MHR9VTB"
	faultsPerRound = 5
)

var soakShortcuts = []string{"ticked__counts", "ticked__by_lasting_desc", "shown_docs__counts", "shown_docs__by_rev_desc", "shown_notes__counts", "shown_notes__by_rev_desc"}

// campaign is one seed's run.
type campaign struct {
	*pipeline
	random *rand.Rand
	mixer  *mixer
	author *author
	// stirs counts the writes to seldom.
	stirs int
	// answers counts those that the oracle has checked.
	answers int
	// writing is held for each of the application's transactions. Whoever takes it knows that none is in doubt.
	writing sync.Mutex
	proxy   *faultyProxy
	// split is nil with one source.
	split *split
	// commands are the reloads and replays that this round has begun.
	commands []*exec.Cmd
	// crashed says that ClickHouse has in this round, which excuses an audit. miscount is its last error.
	crashed  bool
	miscount string
	backup   string
}

// TestSoak disturbs everything under a random workload, and checks the promises after every few faults.
// SOAK_SEEDS lists the seeds, and SOAK_FAULTS gives the number of faults for each. SOAK_ONLY picks kinds of fault by a regular expression.
// SOAK_SOURCES=2 puts some of the tables on a second server, and SOAK_PAIRS=1 runs two of each service.
func TestSoak(t *testing.T) {
	needsOwnServers(t)
	faults, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_FAULTS"), "5"))
	if err != nil {
		t.Fatalf("SOAK_FAULTS: %v", err)
	}
	only := regexp.MustCompile(os.Getenv("SOAK_ONLY"))
	sources := cmp.Or(os.Getenv("SOAK_SOURCES"), "1")
	if sources != "1" && sources != "2" {
		t.Fatalf("SOAK_SOURCES is %q; use 1 or 2", sources)
	}
	kinds := faultsFor(sources)
	if servers.Brokers != nil {
		kinds = append(kinds, brokerFaults...)
	}
	kinds = slices.DeleteFunc(kinds, func(f fault) bool { return !only.MatchString(f.name) })
	if len(kinds) == 0 {
		t.Fatalf("SOAK_ONLY matches none of the names in allFaults")
	}
	for text := range strings.FieldsSeq(cmp.Or(os.Getenv("SOAK_SEEDS"), "1")) {
		t.Run("seed "+text, func(t *testing.T) {
			seed, err := strconv.ParseUint(text, 10, 64)
			if err != nil {
				t.Fatalf("SOAK_SEEDS: %v", err)
			}
			var second *split
			if sources == "2" {
				second = newSplit(t, seed) // before the pipeline, whose teardown needs it
			}
			c := &campaign{pipeline: newPipeline(t, ""), split: second, random: rand.New(rand.NewPCG(seed, 0)), mixer: &mixer{Rand: rand.New(rand.NewPCG(seed, 1)), secret: "token"}, miscount: "0 missing, 0 repeated"}
			c.author = &author{Rand: rand.New(rand.NewPCG(seed, 2)), oracle: newOracle()}
			c.begin()
			var deck []fault
			for done := 0; done < faults; done += faultsPerRound {
				for len(deck) < faultsPerRound { // every kind comes once before any comes again
					for _, i := range c.random.Perm(len(kinds)) {
						deck = append(deck, kinds[i])
					}
				}
				c.round(deck[:faultsPerRound])
				deck = deck[faultsPerRound:]
			}
			secretStaysHome(c.pipeline)
			c.untilForgotten(planted)
			if c.answers == 0 {
				t.Fatal("the viewers never got an answer")
			}
			c.readersReachShortcuts()
			t.Logf("no violation in %d faults and %d answers; Kafka left %d transactions without markers", faults, c.answers, strings.Count(c.logs(), "without its markers"))
		})
	}
}

func (c *campaign) begin() {
	settings := c.create()
	c.proxy = c.proxyClickHouse()
	c.configure(fmt.Sprint("max_row_bytes: ", maxDocBytes, settings))
	c.Cleanup(c.postMortem) // before the proxy goes
	if os.Getenv("SOAK_PAIRS") != "" {
		c.start("producer2", "enricher2", "consumer2", "api2")
	}
	all(start("producer", "enricher", "consumer", "api"), wait, audited("siphon_ticks", "id"))(c.pipeline)
	c.auditSecrets()
	c.in(application, "DELETE FROM sales WHERE id = 0; UPDATE sales SET note = NULL WHERE id = -1")
}

// postMortem adds to a failure what it cannot be explained without: the stored data, each stage's standing, open transactions and goroutines.
func (c *campaign) postMortem() {
	if !c.Failed() {
		return
	}
	kept, err := os.MkdirTemp("", "treeline-failure-")
	c.must(err)
	_ = exec.Command("cp", "-a", servers.Dir, c.dir, kept).Run() // files come and go meanwhile
	c.Logf("%s has a copy of the servers' data and logs, and of state_dir", kept)
	status, _ := c.command("status")
	c.Log(status)
	c.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		stable, _ := admin.ListCommittedOffsets(ctx, c.topics()...) // what cannot be read is left out
		ends, _ := admin.ListEndOffsets(ctx, c.topics()...)
		ends.Each(func(end kadm.ListedOffset) {
			c.Logf("%s/%d is stable to %d of %d", end.Topic, end.Partition, stable[end.Topic][end.Partition].Offset, end.Offset)
		})
	})
	for name, service := range c.services {
		c.must(service.Quit())
		delete(c.services, name)
	}
	log, _ := os.ReadFile(servers.Kafka.Log)
	c.Logf("Kafka's log ends with:\n%s", log[max(0, len(log)-20_000):])
}

func (c *campaign) round(faults []fault) {
	c.crashed = false
	c.under(together(c.read(), c.view()), func(p *pipeline) {
		p.under(together(c.work, c.keepSecrets), func(*pipeline) {
			for i, f := range faults {
				if i%2 == 0 {
					c.stir()
				}
				c.idle(1500 * time.Millisecond)
				c.Log(f.name)
				f.inject(c)
			}
		})
	}, wait) // with the workload over: it can migrate faster than a ClickHouse that has gone back catches up
	for _, command := range c.commands {
		_ = command.Wait() // a fault may have ended it early; the request stands all the same
	}
	c.commands = nil
	c.check()
}

// stir gives seldom a new partition, changes all its rows, and drops the oldest of three partitions.
func (c *campaign) stir() {
	c.stirs++
	conn, err := pgx.Connect(c.Context(), c.url(c.name, c.name)) // a fault may have cut any session
	c.must(err)
	defer func() { c.must(conn.Close(c.Context())) }()
	for _, statement := range []string{
		fmt.Sprintf("CREATE TABLE seldom%d PARTITION OF seldom FOR VALUES FROM (%[1]d0) TO (%d0)", c.stirs, c.stirs+1),
		fmt.Sprintf("INSERT INTO seldom SELECT generate_series(%d0, %[1]d9), 0; UPDATE seldom SET n = n + 1", c.stirs),
		fmt.Sprintf("DROP TABLE IF EXISTS seldom%d", max(c.stirs-2, 0)),
	} {
		_, err := conn.Exec(c.Context(), statement)
		c.must(err)
	}
}

// readersReachShortcuts shows that the readers' requests are ones which the shortcuts answer. A fault may have reset the API's counts.
func (c *campaign) readersReachShortcuts() {
	c.under(together(c.read(), c.view()), pause(time.Second), func(p *pipeline) {
		for _, table := range soakShortcuts {
			p.until("an answer comes from "+table, func() bool { return p.answersFrom(table) > 0 })
		}
	})
}

func (c *campaign) idle(upTo time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(upTo)))) }

func together(loads ...func(context.Context) error) func(context.Context) error {
	return func(stop context.Context) error {
		var group errgroup.Group
		for _, load := range loads {
			group.Go(func() error { return load(stop) })
		}
		return group.Wait()
	}
}

// writer is a session of the application. Promise 4: none of its statements fails or hangs.
type writer struct {
	campaign *campaign
	ctx      context.Context
	// conns has one for each source.
	conns [2]*pgx.Conn
}

func (c *campaign) writer(ctx context.Context) *writer {
	return &writer{campaign: c, ctx: context.WithoutCancel(ctx)}
}

// transact makes a transaction in each source that the statements concern.
func (w *writer) transact(sql string) error {
	c := w.campaign
	c.writing.Lock()
	defer c.writing.Unlock()
	first, second := c.split.route(sql)
	if err := w.exec(0, c.url(c.name, c.name), first); err != nil {
		return err
	}
	return w.exec(1, c.secURL, second)
}

func (w *writer) exec(source int, url, sql string) (err error) {
	if strings.TrimSpace(sql) == "" {
		return nil
	}
	if w.conns[source] == nil || w.conns[source].Ping(w.ctx) != nil {
		if w.conns[source], err = pgx.Connect(w.ctx, url+"?statement_timeout=2min"); err != nil {
			return err
		}
	}
	if _, err := w.conns[source].Exec(w.ctx, sql); err != nil {
		return errors.Join(fmt.Errorf("the application's %s: %w", sql, err), w.close())
	}
	return nil
}

func (w *writer) close() (err error) {
	for _, conn := range w.conns {
		if conn != nil {
			err = errors.Join(err, conn.Close(w.ctx))
		}
	}
	return err
}

// work is the application's ticks, links, sales, moves and migrations.
func (c *campaign) work(stop context.Context) error {
	session := c.writer(stop)
	beat := time.Duration(max(len(servers.Brokers), 1)) * time.Millisecond // three brokers leave the services less of a small machine
	for m := c.mixer; ; time.Sleep(time.Duration(m.IntN(50)) * beat) {
		// The next change of a row makes up for a lost one, but not for a lost delete. So each transaction gives up a key.
		m.last++
		sql := fmt.Sprintf("INSERT INTO ticks (home) VALUES (20), (100); UPDATE t SET id = %d WHERE id = (SELECT min(id) FROM t WHERE id > 0); ", m.last)
		switch n := m.IntN(100); {
		case n < 2:
			sql += m.migration()
		case n < 12:
			sql += "UPDATE namespaces SET parent = 30 - parent WHERE id = 100"
		case n < 25:
			sql += fmt.Sprintf("INSERT INTO links (tick, label) VALUES (%d, %d)", m.IntN(200)-100, m.IntN(9))
		case n < 30:
			sql += fmt.Sprintf("DELETE FROM links WHERE id %% 17 = %d; UPDATE links SET tick = -tick WHERE id %% 19 = %[1]d", m.IntN(17))
		case n < 70:
			sql += m.change()
		case n < 76:
			sql += fmt.Sprintf("UPDATE sales SET customer = nullif(%d, 0) WHERE abs(id) %% 23 = %d", m.IntN(5), m.IntN(23))
		case n < 78:
			sql += fmt.Sprintf("UPDATE sales SET sold = '%d-01-01' WHERE abs(id) %% 7 = %d", 2020+m.IntN(3), m.IntN(7))
		case n < 81:
			sql += fmt.Sprintf("DELETE FROM sales WHERE id > 0 AND id %% 11 = %d", m.IntN(11))
		case n < 84:
			sql += fmt.Sprintf("INSERT INTO sales VALUES (%d, %d) ON CONFLICT DO NOTHING", 1+m.IntN(100), m.IntN(5))
		}
		if err := session.transact(sql); err != nil {
			return err
		}
		if stop.Err() != nil {
			return session.close()
		}
	}
}

// read counts the lasting rows in the view and its shortcuts, in SQL and through the API. Promise 3: it may get no answer, but never a wrong one.
func (c *campaign) read() func(context.Context) error {
	api := c.grpc()
	const lasting = " FINAL WHERE startsWith(traversal_path, '1/') AND lasting"
	queries := []string{"count() FROM {name}.ticked", "count() FROM {name}.ticked__by_lasting_desc", "toUInt64(sum(_treeline_count)) FROM {name}.ticked__counts"}
	filters := []*pb.Filter{{Column: "id", Op: pb.Op_OP_LT, Values: []string{"0"}}, {Column: "lasting", Op: pb.Op_OP_IN, Values: []string{"true"}}}
	newest := &pb.ListRequest{View: "ticked", NamespaceId: "100", OrderBy: []*pb.Order{{Column: "lasting", Descending: true}}, Columns: []string{"id"}, Limit: 100}
	return func(stop context.Context) error {
		answered := false
		for turn := 0; stop.Err() == nil; turn++ {
			var count uint64
			query, filter := queries[turn%len(queries)], filters[turn%len(filters)]
			err := c.clickhouse.QueryRow(c.Context(), c.expand("SELECT "+query+lasting)).Scan(&count)
			got, apiErr := api.Count(c.Context(), &pb.CountRequest{View: "ticked", NamespaceId: "100", Filters: []*pb.Filter{filter}})
			if err == nil && count != 2000 || apiErr == nil && got.Count != 2000 {
				return fmt.Errorf("of 2000 moving rows, %s gave %d (answered: %t), and the API %v for %v", query, count, err == nil, got, filter)
			}
			if c.clickhouse.QueryRow(c.Context(), c.expand("SELECT count() FROM {name}.siphon_sales_current WHERE id < 0")).Scan(&count) == nil && count != 300 {
				return fmt.Errorf("of 300 sales that change their spots, a reader counted %d", count)
			}
			if page, err := api.List(c.Context(), newest); err == nil && (len(page.Rows) != 100 || page.Rows[99].Fields["id"].GetStringValue() != "-100") {
				return fmt.Errorf("the page of moving rows is %v", page)
			}
			answered = answered || err == nil && apiErr == nil
			time.Sleep(100 * time.Millisecond)
		}
		if !answered {
			return errors.New("the readers got no answer in a whole round")
		}
		return nil
	}
}

func (c *campaign) check() {
	c.hangUp()
	written := c.pgValue("pg_current_wal_lsn()")
	secAdvances := c.watchSecondSlot()
	c.wait()

	// Promise 1.
	const path = "CASE home WHEN 100 THEN '1/' || (SELECT parent FROM namespaces WHERE id = 100) || '/100/' ELSE '1/20/' END AS traversal_path"
	all(withoutSecret, tables("ticks", "links", "seldom", "sales", "namespaces", "notes", "grants", "watchers"))(c.pipeline)
	for table, columns := range map[string]string{"docs": "id, rev, home, confidential, body, weight", "notes": "*"} {
		rows := "SELECT " + columns + ", ARRAY(SELECT user_id FROM watchers WHERE doc = id ORDER BY 1) AS watcher_ids, (SELECT user_id FROM owners WHERE doc = id) AS owner, " + path + " FROM " + table
		c.equal("shown_"+table, rows)
		c.equal("shown_"+table+"__by_rev_desc", rows)
	}
	c.equal("items", "SELECT *, "+path+" FROM t", c.secretColumns()...)
	ticks := "SELECT t.*, coalesce(labels, '{}') AS labels, " + path + " FROM ticks t LEFT JOIN (SELECT tick, array_agg(DISTINCT label) AS labels FROM links GROUP BY 1) l ON tick = t.id"
	c.equal("ticked", ticks)
	c.equal("ticked__by_lasting_desc", ticks)
	c.equal("ticked__counts", "SELECT traversal_path, lasting, count(*) AS _treeline_count FROM ("+ticks+") t GROUP BY 1, 2")

	// Promise 2.
	audit := c.chValue("SELECT concat(" + c.pgValue("SELECT count(*) FROM ticks WHERE id > 0") + " - uniqExact(id), ' missing, ', count() - uniqExact(id), ' repeated') FROM {name}.audit_siphon_ticks")
	if audit != c.miscount && !c.crashed {
		c.Fatalf("the audit has %s; before this round, %s", audit, c.miscount)
	} else if audit != c.miscount {
		c.Logf("after the crash the audit has %s", audit)
	}
	c.miscount = audit

	// Promise 8. The viewers have checked it, and promise 9, all along.
	c.checkSecrets()

	// Promises 4, 5 and 7. Promise 6 is checked at the end.
	untilPG("SELECT confirmed_flush_lsn > '" + written + "'" + slotOf)(c.pipeline)
	secAdvances()
	c.until("status finds no fault", func() bool { _, status := c.command("status"); return status == 0 })
	for name, service := range c.services {
		if peak, err := service.PeakRSS(); err != nil || peak > 512<<20 {
			c.Fatalf("the %s has held %d bytes (%v)", name, peak, err)
		}
	}
}
