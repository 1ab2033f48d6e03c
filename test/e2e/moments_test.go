package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"treeline/pkg/event"
)

// These scenarios are about what holds at every moment, and not only after wait. An audit of the view shows every row that it ever had.

// Issue 1 has a large body, which the stream leaves out. Groups 10 and 20 lie under root 1.
var tracker = `
	CREATE TABLE namespaces (id int PRIMARY KEY, parent int); INSERT INTO namespaces VALUES (1, NULL), (2, NULL), (10, 1), (20, 1);
	CREATE TABLE t (id int PRIMARY KEY, home int DEFAULT 10, n int DEFAULT 0, confidential bool DEFAULT false, title text, body text, created timestamptz NOT NULL DEFAULT now());
	ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t (id, body) VALUES (1, ` + noise("200") + `), (2, 'short');
	CREATE TABLE grants (id int PRIMARY KEY, user_id int, home int); INSERT INTO grants VALUES (1, 7, 10);
	CREATE TABLE assignees (issue int, user_id int, PRIMARY KEY (issue, user_id)); INSERT INTO assignees VALUES (1, 8), (2, 8);
	CREATE TABLE filler (id serial PRIMARY KEY);`

const (
	trackerSettings = `
tables: [{name: t}, {name: namespaces}, {name: grants}, {name: assignees}, {name: filler}]
hierarchy:
  table: namespaces
  parent: parent
  views:
    - name: items
      table: t
      namespace: home
      arrays: {assignee_ids: {table: assignees, parent: issue, value: user_id}}
      visibility: |
        NOT confidential OR has(assignee_ids, {user:Int32}) OR home IN (SELECT home FROM siphon_grants WHERE user_id = {user:Int32})`
	trackerPaths = `WITH RECURSIVE way AS (SELECT id, id || '/' AS path FROM namespaces WHERE parent IS NULL
		UNION ALL SELECT n.id, path || n.id || '/' FROM namespaces n JOIN way ON n.parent = way.id)`
	// backlog takes the producer several commits.
	backlog = "INSERT INTO filler SELECT FROM generate_series(1, 250000)"
)

var equalTracker = all(tables("t", "grants"), equal("items", trackerPaths+` SELECT t.*, coalesce(path, '0/') AS traversal_path,
	ARRAY(SELECT user_id FROM assignees WHERE issue = t.id ORDER BY 1) AS assignee_ids FROM t LEFT JOIN way ON way.id = home`))

func trackerScenario(name string, steps ...step) scenario {
	return scenario{
		name: name, before: tracker, settings: trackerSettings, compare: equalTracker, services: separate + " api",
		steps: append([]step{audited("items", "*"), audited("siphon_t", "*")}, steps...),
	}
}

// lagging has the producer meet the steps' changes only when all are done.
func lagging(steps ...step) step {
	return all(stop("producer"), all(steps...), start("producer"), wait)
}

func neverInView(condition string) step {
	return all(wait, chIs("SELECT count() FROM {name}.audit_items WHERE NOT deleted AND "+condition, "0"))
}

func untilTopicHas(topic, text string) step {
	return func(p *pipeline) { p.until(topic+" has "+text, func() bool { return p.topicHas(topic, text) }) }
}

// staysOutOfView expects no row with the title to reach the view, although it reaches the view's topic.
func staysOutOfView(title string) step {
	return all(untilTopicHas("{name}.items", title), pause(2*time.Second), chIs("SELECT count() FROM {name}.items WHERE title = '"+title+"'", "0"))
}

func (p *pipeline) topicHas(topic, text string) bool {
	for _, r := range p.records(p.expand(topic)) {
		if bytes.Contains(r.Value, []byte(text)) {
			return true
		}
	}
	return false
}

// withStreamFrozen takes the steps while PostgreSQL sends no WAL.
func withStreamFrozen(steps ...step) step {
	return func(p *pipeline) {
		sender, err := strconv.Atoi(p.pgValue("SELECT active_pid" + slotOf))
		p.must(err)
		p.must(syscall.Kill(sender, syscall.SIGSTOP))
		defer func() { p.must(syscall.Kill(sender, syscall.SIGCONT)) }()
		all(steps...)(p)
	}
}

// clockAhead stands in for the function by which the producer reads the source's clock.
const clockAhead = `
	CREATE SCHEMA clock; CREATE TABLE clock.step AS SELECT interval '0' AS ahead;
	CREATE FUNCTION clock.transaction_timestamp() RETURNS timestamptz RETURN pg_catalog.transaction_timestamp() + (SELECT ahead FROM clock.step);
	ALTER ROLE {name} SET search_path = public, clock, pg_catalog;`

func TestEveryMoment(t *testing.T) {
	const (
		count      = "UPDATE t SET n = n + 1 WHERE id = 1"
		hide       = "UPDATE t SET confidential = true, body = '" + secret + "' || body WHERE id = 1"
		hasSecret  = "body LIKE '%" + secret + "%'"
		leave      = "DELETE FROM assignees WHERE user_id = 8"
		markOfT    = "(SELECT min(mark) FROM {name}.treeline_offsets FINAL WHERE topic = '{name}.public.t')"
		everything = `{"view": "items", "path": "/", "viewer": {"user": "0"}`
	)
	with := func(s scenario, before, settings string) scenario {
		s.before, s.settings = s.before+before, settings+s.settings
		return s
	}
	runScenarios(t, []scenario{
		trackerScenario("a row that never existed",
			lagging(sql(count, backlog, hide)), neverInView("NOT confidential AND "+hasSecret),
			chIs("SELECT count() FROM {name}.audit_siphon_t WHERE NOT confidential AND "+hasSecret, "0"),
		),
		with(trackerScenario("a generated value that never was",
			lagging(sql("UPDATE t SET n = 1", backlog, "UPDATE t SET n = 2")), neverInView("twice != 2 * n"),
		), "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (2 * n) STORED", ""),
		trackerScenario("a dropped change",
			stop("producer"), sql("UPDATE t SET confidential = true WHERE id = 1", "UPDATE t SET n = 5 WHERE id = 2", backlog, backlog, "DELETE FROM t WHERE id = 1"), start("producer"), wait,
			func(p *pipeline) { // before the row's own delete
				var commits []int64
				for _, r := range p.records(p.name + ".public.t") {
					if e, err := event.Decode(r.Value); err == nil && e.Op == event.Delete {
						commits = append(commits, e.LSN)
					}
				}
				if len(commits) != 2 || commits[0] >= commits[1] {
					p.Fatalf("the row is deleted at the commits %v, want at its update and at its delete", commits)
				}
			},
		),
		with(trackerScenario("one row is not sent 500 times",
			lagging(func(p *pipeline) {
				for range 500 {
					p.in(application, count)
				}
			}),
			func(p *pipeline) {
				if n := p.events("t", event.Update); n == 0 || n > 50 {
					p.Fatalf("the row was sent %d times", n)
				}
			},
		), "UPDATE t SET body = "+noise("16000")+" WHERE id = 1", ""),

		trackerScenario("new values under the old path",
			lagging(sql("UPDATE t SET home = 20, title = 'moved' WHERE id = 2", "UPDATE t SET n = 1 WHERE id = 2")),
			neverInView("title = 'moved' AND traversal_path != '1/20/'"), chIs("SELECT count() FROM {name}.audit_items WHERE title = 'moved'", "2"),
			lagging(sql("UPDATE t SET title = 'before' WHERE id = 2", "UPDATE namespaces SET parent = 2 WHERE id = 20", "UPDATE t SET title = 'after' WHERE id = 2")),
			neverInView("(title = 'before' AND traversal_path NOT IN ('1/20/', '2/20/') OR title = 'after' AND traversal_path != '2/20/')"),
			// The move takes 'before' along, and a mark just after it lets the view show that.
			chIs("SELECT argMin(traversal_path, version) FROM {name}.audit_items WHERE NOT deleted AND title = 'before'", "1/20/"),
			lagging(sql("INSERT INTO namespaces VALUES (30, 1)", "UPDATE t SET home = 30, title = 'brief' WHERE id = 2", "UPDATE t SET home = 10, title = '' WHERE id = 2", "DELETE FROM namespaces WHERE id = 30")),
			neverInView("title = 'brief' AND traversal_path != '1/30/'"),
		),
		trackerScenario("a row read by key names a namespace that is still to come",
			lagging(sql(count, backlog, "INSERT INTO namespaces VALUES (30, 1)", "UPDATE t SET home = 30 WHERE id = 1")), neverInView("traversal_path = '0/'"),
		),
		trackerScenario("new values with a link that was removed",
			sql(leave+" AND issue = 2; UPDATE t SET title = 'unseen' WHERE id = 2"), neverInView("title = 'unseen' AND has(assignee_ids, 8)"),
			lagging(sql(count, backlog, leave, hide)), neverInView(hasSecret+" AND has(assignee_ids, 8)"),
		),
		with(trackerScenario("a cut after a reload",
			sql("ALTER PUBLICATION {name} DROP TABLE namespaces"),
			func(p *pipeline) {
				p.until("the reload is under way", func() bool {
					load := p.checkpoint().Tables["public.namespaces"].Load
					return load.Wanted && load.Rows > 0
				})
			},
			withStreamFrozen(pause(1500*time.Millisecond), sql(backlog, backlog, "INSERT INTO namespaces VALUES (3, 1); UPDATE namespaces SET parent = 3 WHERE id = 9000"), pause(6*time.Second)),
			neverInView("traversal_path = '0/'"),
		), "INSERT INTO namespaces SELECT i, 1 FROM generate_series(7000, 9000) i; UPDATE t SET home = 9000", "snapshot: {rows_per_second: 300}"),

		with(trackerScenario("rows wait for a rebuild of their rule's table",
			sql("ALTER TABLE grants ALTER id TYPE bigint", "DELETE FROM grants WHERE user_id = 7", "INSERT INTO t (id, confidential, title) VALUES (3, true, 'after the revoke')"),
			in("lock", "BEGIN; LOCK grants"), staysOutOfView("after the revoke"), in("lock", "COMMIT"),
		), "INSERT INTO grants SELECT i, 0, 0 FROM generate_series(2, 1000) i", "snapshot: {rows_per_second: 500}"),
		trackerScenario("rows wait for the inserts of their rule's table",
			ch("ALTER TABLE {name}.siphon_grants ADD CONSTRAINT stall CHECK id < 0"),
			sql("DELETE FROM grants", "INSERT INTO t (id, confidential, title) VALUES (3, true, 'after the revoke')"),
			staysOutOfView("after the revoke"), ch("ALTER TABLE {name}.siphon_grants DROP CONSTRAINT stall"),
		),
		with(trackerScenario("a snapshot keeps the view fresh",
			func(p *pipeline) {
				p.under(func(stop context.Context) error {
					for ; stop.Err() == nil; time.Sleep(100 * time.Millisecond) {
						if got := p.post("Count", everything+"}"); !strings.Contains(got, `"count":"2"`) {
							return fmt.Errorf("during the snapshot: %s", got)
						}
					}
					return nil
				}, succeeds("snapshot items grants --rate 100"))
			},
		), "INSERT INTO grants SELECT i, 0, 0 FROM generate_series(2, 2000) i", "max_lag: 5s\napi: {timeout: 10s}"),

		with(trackerScenario("asOf stops at a row set aside",
			sql("UPDATE t SET body = repeat('x', 20000) WHERE id = 2", "UPDATE t SET confidential = true WHERE id = 2", count), stuck("id=2"),
			chIs("SELECT n FROM {name}.items FINAL WHERE id = 1", "1"), replies("Count", everything+`, "maxStaleness": "0s"}`, "unavailable"),
			fails("snapshot t", "id=2"), chIs("SELECT count() FROM {name}.items FINAL", "2"), // the load's sweep spares the earlier version
			sql("UPDATE t SET body = '' WHERE id = 2"), wait, replies("Count", everything+`, "maxStaleness": "3600s"}`, `"count":"1"`),
		), "", "max_row_bytes: 10000\napi: {timeout: 3s}"),
		with(trackerScenario("rows wait while a revoke is set aside",
			sql("UPDATE grants SET user_id = 0, note = repeat('x', 20000)", "INSERT INTO t (id, confidential, title) VALUES (3, true, 'after the revoke')"),
			stuck("public.grants", "id=1"), staysOutOfView("after the revoke"), sql("UPDATE grants SET note = ''"),
		), "ALTER TABLE grants ADD note text", "max_row_bytes: 10000"),

		trackerScenario("tombstones keep no values",
			sql("UPDATE t SET title = '"+secret+"'"), wait,
			sql("DELETE FROM t WHERE id = 1", "UPDATE namespaces SET parent = 2 WHERE id = 10"), wait, sql("UPDATE t SET title = NULL"), wait,
			ch("OPTIMIZE TABLE {name}.items FINAL"), chIs("SELECT countIf(title IS NOT NULL OR body IS NOT NULL AND deleted) FROM {name}.items", "0"),
			func(p *pipeline) {
				p.compactEagerly(true)
				p.until("compaction has removed the values", func() bool { return !p.topicHas("{name}.items", secret) })
				p.compactEagerly(false)
			},
			succeeds("replay items"),
		),
		trackerScenario("a move that compaction has removed stays whole",
			stop("consumer"), sql("UPDATE namespaces SET parent = 20 WHERE id = 10", "UPDATE t SET title = 'replaced'"),
			func(p *pipeline) {
				p.until("the rows have moved", func() bool { return p.topicHas("{name}.items", "replaced") })
				all(sql("INSERT INTO t (id, body) SELECT i, big FROM generate_series(100, 400) i, "+noise("10000")+" AS b (big)", "UPDATE t SET title = 'last' WHERE id < 3"))(p)
				p.compactEagerly(true)
				p.until("the topic is compacted", func() bool { return !p.topicHas("{name}.items", "replaced") })
				p.compactEagerly(false)
			},
			watching("SELECT count() FROM {name}.items FINAL WHERE id < 3", "2", start("consumer")),
		),
		trackerScenario("a move stays whole when a later epoch has replaced its trace",
			sql("DELETE FROM t WHERE id = 1"), wait,
			stop("consumer"), sql("UPDATE namespaces SET parent = 20 WHERE id = 10", "UPDATE t SET title = 'moved' WHERE id = 2"), untilTopicHas("{name}.items", "moved"),
			sql("UPDATE t SET title = 'replaced' WHERE id = 2"), untilTopicHas("{name}.items", "replaced"),
			stop("enricher"), sql("UPDATE namespaces SET parent = 1 WHERE id = 10", "UPDATE t SET title = 'back' WHERE id = 2"),
			func(p *pipeline) {
				p.compactEagerly(true) // so that the rebuild does not go through the move
				p.until("the table's topic is compacted", func() bool { return !p.topicHas("{name}.public.t", "replaced") })
				all(deleteTopic("{name}._changelog.items"), start("enricher"), untilTopicHas("{name}.items", "back"), pause(3*time.Second))(p)
				p.until("the view's topic is compacted", func() bool { return !p.topicHas("{name}.items", "moved") })
				p.compactEagerly(false)
			},
			watching("SELECT count() FROM {name}.items FINAL", "1", start("consumer")),
		),
		trackerScenario("deleted rows stay deleted under a TTL",
			func(p *pipeline) {
				for _, table := range []string{"siphon_t", "items"} {
					p.ch("ALTER TABLE {name}." + table + " MODIFY TTL created + INTERVAL 1 YEAR")
				}
			},
			sql("DELETE FROM t WHERE id = 1"), wait, expireTombstones, equalTracker,
			sql("UPDATE namespaces SET parent = 2 WHERE id = 10"), wait, expireTombstones, equalTracker,
			sql("TRUNCATE t"), wait, expireTombstones,
		),

		{
			name: "a step of the clock", before: clockAhead, services: "producer consumer",
			steps: []step{
				sql("UPDATE clock.step SET ahead = '1 hour'"), func(p *pipeline) {
					p.until("t has a mark from the future", func() bool {
						p.in(application, "UPDATE t SET v = v WHERE id = 1") // a table that rests gets no mark
						return p.chValue("SELECT "+markOfT+" > now() + 1800") == "1"
					})
				}, stop("producer"),
				sql("UPDATE clock.step SET ahead = '0'", "INSERT INTO t VALUES (3, 'after the step')"), fails("wait --timeout 3s", "timed out"),
				start("producer"), wait, tables("t"), chIs("SELECT "+markOfT+" < now() + 1800", "1"),
			},
		},
	})
}

// expireTombstones has ClickHouse apply the TTL to each part by itself.
var expireTombstones = all(ch("ALTER TABLE {name}.siphon_t MATERIALIZE TTL SETTINGS mutations_sync = 1"), ch("ALTER TABLE {name}.items MATERIALIZE TTL SETTINGS mutations_sync = 1"))

// TestLostCommit has PostgreSQL come back without a commit that a read by key has shown and the stream had not reached, as a failover can.
func TestLostCommit(t *testing.T) {
	needsOwnServers(t)
	var backup string
	scenario{
		before: "ALTER TABLE t ADD g text GENERATED ALWAYS AS (upper(v)) STORED; CREATE TABLE filler (id serial PRIMARY KEY)", settings: "tables: [{name: t}, {name: filler}]", services: "producer consumer",
		steps: []step{
			stop("producer"), sql("UPDATE t SET v = 'kept' WHERE id = 1", "INSERT INTO filler SELECT FROM generate_series(1, 1000000)"),
			restartPostgres(func(p *pipeline) {
				backup = filepath.Join(filepath.Dir(servers.Postgres.Dir), "before-the-lost-commit")
				p.must(exec.Command("cp", "-a", servers.Postgres.Dir, backup).Run())
			}),
			sql("UPDATE t SET v = 'lost' WHERE id = 1"), start("producer"), midTransaction, kill("producer"),
			untilCH("SELECT count() FROM {name}.siphon_t FINAL WHERE v = 'lost'"),
			restartPostgres(func(p *pipeline) {
				p.must(os.RemoveAll(servers.Postgres.Dir))
				p.must(os.Rename(backup, servers.Postgres.Dir))
			}),
			start("producer"),
		},
	}.run(t)
}
