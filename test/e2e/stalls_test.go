package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"treeline/pkg/event"
)

// flows expects a change of u to arrive, whatever holds t up.
func flows(value string) step {
	return all(sql("UPDATE u SET w = '"+value+"'"), untilCH("SELECT count() FROM {name}.siphon_u FINAL WHERE w = '"+value+"'"))
}

// neverLogs expects that no service has logged the text.
func neverLogs(text string) step {
	return func(p *pipeline) {
		if strings.Contains(p.logs(), text) {
			p.Fatalf("the log says %s", text)
		}
	}
}

// deleting expects that the steps put so many deletes on the topic of t.
func deleting(rows int, steps ...step) step {
	return func(p *pipeline) {
		before := p.events("t", event.Delete)
		all(all(steps...), wait)(p)
		if got := p.events("t", event.Delete) - before; got != rows {
			p.Fatalf("%d rows were deleted, want %d", got, rows)
		}
	}
}

// purging expects that the DDL removes just so many rows, with none read again.
func purging(rows int, ddl ...string) step {
	return all(withoutReload(deleting(rows, sql(ddl...))), tables("t"))
}

// namesSession expects wait, when it runs out of time, to name the pid of a session and its age.
func namesSession(session string) step {
	return func(p *pipeline) { heldUp(fmt.Sprintf("pid %d, open for ", p.session(session).PgConn().PID()))(p) }
}

const toastInT = "ALTER TABLE t ADD n int, ALTER v SET STORAGE EXTERNAL; INSERT INTO t SELECT i, repeat('wide', 1000) || i FROM generate_series(3, 40) i;"

func TestLocks(t *testing.T) {
	const lock = "BEGIN; ALTER TABLE t ALTER v SET NOT NULL"
	runScenarios(t, []scenario{
		{
			name: "a long lock", before: toastInT + tableU, settings: tAndU, compare: tables("t", "u"),
			steps: []step{withoutReload(
				stopped(
					sql("UPDATE t SET n = 1 WHERE id > 2", "UPDATE t SET id = 50 WHERE id = 3", "DELETE FROM t WHERE id = 4", "UPDATE t SET v = 'complete' WHERE id = 5"),
					in("migration", lock),
				),
				flows("during the lock"), untilCH("SELECT count() FROM {name}.siphon_t FINAL WHERE v = 'complete'"),
				heldUp("wait to be read by key"),
				kill("run"), start("run"), flows("after a restart"), heldUp("wait to be read by key"),
				in("migration", "UPDATE t SET n = 2 WHERE id = 6; DELETE FROM t WHERE id = 7; COMMIT"),
			), stopped(), withoutReload(deleting(0))},
		},
		{
			name: "a locked table that has to be published again", before: tableU, settings: tAndU, compare: tables("t", "u"),
			steps: []step{
				in("migration", "BEGIN; ALTER PUBLICATION {name} DROP TABLE t; UPDATE t SET v = 'missed'; COMMIT; BEGIN; LOCK TABLE t"),
				untilLog("could not change the publication"), flows("during the lock"), in("migration", "COMMIT"),
			},
		},
		{
			name: "a load waits for a writer", before: tableU, settings: "tables: [{name: u}]", compare: tables("u"),
			steps: []step{
				in("a", "BEGIN; INSERT INTO t VALUES (3, 'before it was published')"), reconfigure(tAndU),
				namesSession("a"), in("a", "COMMIT"), wait, tables("t"),
			},
		},
	})
}

// The slot waits for transactions anywhere on its server, so this test has one to itself.
func TestOpenTransactionAtFirstStart(t *testing.T) {
	t.Parallel()
	p := newPipelineOn(t, startPostgres(t, servers.PostgresBin).URL, "")
	p.in(application, tableT+tableU)
	p.configure(justT)
	p.in("a", "BEGIN; INSERT INTO u VALUES (2)")
	all(start("run"), namesSession("a"))(p)
	p.expect(1, "status", fmt.Sprintf("pid %d, open for ", p.session("a").PgConn().PID()), "pg_terminate_backend")
	all(in("a", "COMMIT"), wait, tables("t"))(p)
	if output, _ := p.command("status"); strings.Contains(output, "open for") {
		t.Fatalf("the report was not withdrawn:\n%s", output)
	}
}

// ranges creates t with so many partitions of ten keys each.
func ranges(partitions int) string {
	return fmt.Sprintf(`CREATE TABLE t (id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id);
		DO $$ BEGIN FOR i IN 0..%d LOOP
			EXECUTE format('CREATE TABLE t%%s PARTITION OF t FOR VALUES FROM (%%s) TO (%%s)', i, 10 * i, 10 * i + 10);
		END LOOP; END $$;`, partitions-1)
}

func filledRanges(partitions int) string {
	return ranges(partitions) + fmt.Sprintf("INSERT INTO t SELECT i, 'row ' || i FROM generate_series(0, %d) i;", 10*partitions-1)
}

// catalogReadings counts the whole readings of the catalog. Only they, and DDL, look into pg_range.
func catalogReadings(p *pipeline) int {
	count, err := strconv.Atoi(p.pgValue("SELECT seq_scan + idx_scan FROM pg_stat_sys_tables WHERE relname = 'pg_range'"))
	p.must(err)
	return count
}

func TestPartitions(t *testing.T) {
	runScenarios(t, []scenario{
		{
			name: "many partitions", before: ranges(200),
			steps: []step{withoutReload(func(p *pipeline) {
				// A session's statistics are sure to be counted once it has ended.
				ended := untilPG("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = '{name}'")
				all(stop("run"), ended)(p)
				first := catalogReadings(p)
				all(start("run"), wait, stop("run"), ended)(p)
				second := catalogReadings(p)
				all(start("run"), wait, sql("ANALYZE t"))(p)
				for i := range 200 {
					p.in(application, fmt.Sprintf("INSERT INTO t VALUES (%d)", 10*i))
				}
				all(wait, stop("run"), ended)(p)
				if idle, busy := second-first, catalogReadings(p)-second; idle == 0 || busy > 2*idle {
					p.Fatalf("a run with a row for each partition took %d scans of pg_range, and one without %d", busy, idle)
				}
				p.start("run")
			})},
		},
		{
			name: "ranges", before: filledRanges(7) + "DELETE FROM t WHERE id < 10",
			steps: []step{
				purging(0, "DROP TABLE t0"),
				sql("DELETE FROM t WHERE id = 11"), wait, purging(9, "DROP TABLE t1"),
				purging(10, "ALTER TABLE t DETACH PARTITION t2", "UPDATE t2 SET v = 'detached'"),
				purging(10, "ALTER TABLE t DETACH PARTITION t3 CONCURRENTLY"),
				rereading(2, deleting(8, sql("TRUNCATE t4; INSERT INTO t VALUES (40, 'again'), (41, 'again')"))), tables("t"),
				withoutReload(deleting(10, stopped(sql("UPDATE t SET v = 'last' WHERE id = 55", "DROP TABLE t5")))),
			},
		},
		{
			name: "bounds that changed unseen", before: filledRanges(2),
			steps: []step{withoutReload(stopped(sql(
				"ALTER TABLE t DETACH PARTITION t1", "ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (10) TO (100)", "INSERT INTO t VALUES (50)", "DROP TABLE t1",
			)))},
		},
		{
			name: "lists and a default",
			before: `CREATE TABLE t (id int, kind text, v text, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
				CREATE TABLE a PARTITION OF t FOR VALUES IN ('a', 'it''s'); CREATE TABLE b PARTITION OF t FOR VALUES IN ('b'); CREATE TABLE rest PARTITION OF t DEFAULT;
				INSERT INTO t SELECT i, kind, 'v' FROM generate_series(1, 5) i, unnest(ARRAY['a', 'it''s', 'b', 'c', '']) kind`,
			steps: []step{purging(10, "DROP TABLE a"), sql("INSERT INTO t VALUES (9, 'a')"), wait, purging(11, "TRUNCATE rest")},
		},
		{
			name: "text in another collation",
			before: `CREATE TABLE t (id text COLLATE "en-x-icu" PRIMARY KEY) PARTITION BY RANGE (id);
				CREATE TABLE a PARTITION OF t FOR VALUES FROM ('a') TO ('c'); CREATE TABLE c PARTITION OF t FOR VALUES FROM ('c') TO (MAXVALUE);
				INSERT INTO t VALUES ('a'), ('B'), ('c'), ('D')`,
			steps: []step{purging(2, "DROP TABLE a")},
		},
		{
			name: "hashes below ranges",
			before: ranges(1) + `CREATE TABLE h PARTITION OF t FOR VALUES FROM (10) TO (5000) PARTITION BY HASH (id);
				CREATE TABLE h0 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE h1 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 1);
				INSERT INTO t SELECT i FROM generate_series(0, 4999) i`,
			steps: []step{withoutReload(sql("DROP TABLE h0")), tables("t"), sql("DROP TABLE h")},
		},
		{
			name: "a key that was renamed", before: filledRanges(3),
			steps: []step{sql("ALTER TABLE t RENAME id TO was_id", "DROP TABLE t0"), wait, sql("ALTER TABLE t RENAME was_id TO id"), wait, purging(10, "DROP TABLE t1")},
		},
		{
			name: "drops during a slow load", before: filledRanges(40),
			steps: []step{func(p *pipeline) {
				snapshot := exec.CommandContext(p.Context(), p.binary, "snapshot", "t", "--rate", "1", "-c", p.config)
				p.must(snapshot.Start())
				untilLog("snapshot requested")(p)
				p.must(snapshot.Process.Kill()) // the producer carries on
				_ = snapshot.Wait()
				for i := 39; i > 36; i-- {
					p.in(application, fmt.Sprintf("DROP TABLE t%d", i))
					untilCH(fmt.Sprintf("SELECT count() = %d FROM {name}.siphon_t FINAL", 10*i))(p)
				}
				if started := strings.Count(p.logs(), `msg="load started"`); started != 2 {
					p.Fatalf("%d loads were started, want the first one and the snapshot", started)
				}
			}, succeeds("snapshot t")},
		},
	})
}
