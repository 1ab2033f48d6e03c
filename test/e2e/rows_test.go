package e2e

import (
	"strings"
	"testing"

	"treeline/pkg/event"
)

// noise gives n times 32 bytes that do not compress.
func noise(n string) string {
	return "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, " + n + "))"
}

func toast(identity string) scenario {
	return scenario{
		name: "unchanged TOAST under " + identity,
		before: `ALTER TABLE t ADD n int, ADD u serial, ALTER v SET STORAGE EXTERNAL; CREATE UNIQUE INDEX by_u ON t (u); CREATE UNIQUE INDEX by_id ON t (id, u);
			ALTER TABLE t REPLICA IDENTITY ` + identity + "; UPDATE t SET v = " + noise("640"),
		steps: []step{withoutReload(sql(
			"UPDATE t SET n = 1",
			"UPDATE t SET id = 50, u = 50 WHERE id = 1",
			"INSERT INTO t VALUES (3, "+noise("640")+"); UPDATE t SET n = 2 WHERE id = 3; UPDATE t SET id = 4 WHERE id = 3",
			"UPDATE t SET n = 3 WHERE id = 2; DELETE FROM t WHERE id = 2",
		))},
	}
}

const partitioned = `
	CREATE TABLE t (id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id);
	CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (100);
	CREATE TABLE t2 (gone int, v text, id bigint NOT NULL); ALTER TABLE t2 DROP gone;
	ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (100) TO (200);
	INSERT INTO t SELECT i, 'row ' || i FROM generate_series(10, 190, 10) i;`

const (
	tableU  = "CREATE TABLE u (id int PRIMARY KEY, w text); INSERT INTO u VALUES (1, 'one');"
	tAndU   = "tables: [{name: t}, {name: u}]"
	manyInT = "INSERT INTO t SELECT i, 'row ' || i FROM generate_series(3, 3000) i;"
)

// othersGoOn expects wait to name a fault of t once a change of u has arrived.
func othersGoOn(texts ...string) step {
	return all(sql("UPDATE u SET w = w || '+'"), stuck(texts...), tables("u"))
}

func TestRows(t *testing.T) {
	runScenarios(t, []scenario{
		toast("DEFAULT"), toast("FULL"), toast("USING INDEX by_id"), toast("USING INDEX by_u"),
		{
			name:   "many large TOAST values",
			before: "ALTER TABLE t ADD n int; INSERT INTO t SELECT i, CASE WHEN i < 1500 THEN 'small' ELSE i || big END FROM generate_series(3, 1560) i, " + noise("10000") + " AS b (big)",
			steps:  []step{withoutReload(sql("UPDATE t SET n = id"))},
		},
		{
			name:   "TOAST key",
			before: "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL; INSERT INTO t VALUES (" + noise("75") + ", 1)",
			steps:  []step{withoutReload(sql("UPDATE t SET n = 2"))},
		},
		{
			name:   "generated columns",
			before: "ALTER TABLE t ADD g text GENERATED ALWAYS AS (upper(v)) STORED, ADD n int; ALTER TABLE t REPLICA IDENTITY FULL",
			steps: []step{
				withoutReload(sql("INSERT INTO t VALUES (3, 'three')", "UPDATE t SET v = 'uno', id = 9 WHERE id = 1", "DELETE FROM t WHERE id = 2")),
				tables("t"),
				stopped(sql("UPDATE t SET n = 5", "ALTER TABLE t ALTER g DROP EXPRESSION", "UPDATE t SET g = 'free' WHERE id = 3")),
			},
		},
		{
			name: "a generated column added, virtual where the server has those",
			steps: []step{sql(`DO $$ BEGIN EXECUTE 'ALTER TABLE t ADD g int GENERATED ALWAYS AS (length(v)) ' ||
				CASE WHEN current_setting('server_version_num')::int >= 180000 THEN 'VIRTUAL' ELSE 'STORED' END; END $$`), wait, sql("INSERT INTO t VALUES (3, 'three')")},
		},
		{
			name: "array key", before: `CREATE TABLE t (id int[] PRIMARY KEY, "a.b" int[], "a.c" int[]); INSERT INTO t VALUES ('{1,NULL}', '{1}', '{1,2}'), ('{1}', '{}', NULL)`,
			steps: []step{sql("UPDATE t SET id = id || 2", `UPDATE t SET "a.b" = id`, "DELETE FROM t WHERE id = '{1,2}'"), succeeds("snapshot t")},
		},
		{name: "key update", steps: []step{sql("UPDATE t SET id = 50 WHERE id = 1"), wait, chIs("SELECT count() FROM {name}.siphon_t FINAL WHERE id = 1", "0")}},
		{name: "one key in one transaction", steps: []step{sql("UPDATE t SET v = 'p'; DELETE FROM t; INSERT INTO t VALUES (1, 'q')")}},
		{
			name: "composite key of odd types",
			before: `CREATE TYPE e AS ENUM ('z', 'a'); CREATE TABLE t (v text, a e, b char(3), c timestamptz, d uuid, PRIMARY KEY (b, a, c, d));
				INSERT INTO t SELECT i, (ARRAY['z', 'a'])[i % 2 + 1]::e, i % 7, now() + i % 5 * interval '1 day', gen_random_uuid() FROM generate_series(1, 2000) i`,
			steps: []step{sql("UPDATE t SET a = 'a' WHERE b = '3'", "DELETE FROM t WHERE b = '4'")},
		},
		{
			name: "key lost and regained", before: tableU, settings: tAndU, compare: tables("t", "u"),
			steps: []step{
				sql("ALTER TABLE t DROP CONSTRAINT t_pkey"), othersGoOn("public.t has no primary key"),
				sql("UPDATE t SET v = 'while keyless'", "DELETE FROM t WHERE id = 2", "ALTER TABLE t ADD PRIMARY KEY (id)"), wait, tables("t"),
				sql("ALTER TABLE t REPLICA IDENTITY NOTHING"), othersGoOn("REPLICA IDENTITY DEFAULT"),
				sql("UPDATE t SET v = 'without identity'", "ALTER TABLE t REPLICA IDENTITY DEFAULT"),
			},
		},
		{
			name: "replica identity changed and changed back", before: "ALTER TABLE t ADD u serial; CREATE UNIQUE INDEX by_u ON t (u)",
			steps: []step{stopped(sql("ALTER TABLE t REPLICA IDENTITY USING INDEX by_u", "UPDATE t SET id = 7 WHERE id = 1", "ALTER TABLE t REPLICA IDENTITY DEFAULT"))},
		},
		{
			name: "truncate", before: manyInT,
			steps: []step{
				withoutReload(sql("INSERT INTO t VALUES (5000, 'pre'); TRUNCATE t; INSERT INTO t VALUES (4, 'post')")), tables("t"),
				succeeds("replay t"), tables("t"), ch("DROP TABLE {name}.siphon_t SYNC"), // it is filled again from the topic
			},
		},
		{
			// Fetches are limited for each partition, so the one with the wide rows falls behind the others.
			name: "truncate with one partition lagging", before: manyInT, services: separate,
			steps: []step{
				stop("consumer"),
				sql("DO $$ BEGIN FOR i IN 1..60 LOOP UPDATE t SET v = " + noise("20000") + " WHERE id = 1; END LOOP; END $$"),
				sql("INSERT INTO t VALUES (5000, 'pre'); TRUNCATE t; INSERT INTO t SELECT i, 'post' FROM generate_series(4, 40) i"),
				func(p *pipeline) {
					p.until("the truncation is published", func() bool { return p.events("t", event.Sweep) == 6 })
				},
				start("consumer"),
			},
		},
		{
			name: "partitions", before: partitioned,
			steps: []step{
				withoutReload(sql("UPDATE t SET id = 105 WHERE id = 10", "UPDATE t2 SET v = 'direct'", "ALTER TABLE t ADD n int NOT NULL DEFAULT 3")), tables("t"),
				rereading(2, stopped(sql(
					"CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (200) TO (300)", "INSERT INTO t VALUES (200, 'new')",
					"CREATE TABLE t4 (LIKE t); INSERT INTO t4 VALUES (300, 'attached', 1)", "ALTER TABLE t ATTACH PARTITION t4 DEFAULT",
				))), tables("t"),
				sql("ALTER TABLE t DETACH PARTITION t1", "UPDATE t1 SET v = 'detached'"), wait, tables("t"),
				sql("TRUNCATE t2"), wait, tables("t"),
				sql("DROP TABLE t3"), wait, tables("t"),
				sql("TRUNCATE t", "INSERT INTO t VALUES (150, 'last')"),
			},
		},
		{
			name: "partitions that change unseen", before: partitioned,
			steps: []step{
				stopped(sql("CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (200) TO (300)", "INSERT INTO t VALUES (200, 'brief')", "DROP TABLE t3")), wait, tables("t"),
				stopped(sql("ALTER TABLE t DETACH PARTITION t1", "DELETE FROM t1 WHERE id = 20", "ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (0) TO (100)")),
			},
		},
		{
			name: "a new partition truncated unseen", before: partitioned,
			steps: []step{
				sql("CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (200) TO (300); INSERT INTO t VALUES (200, 'bad'); TRUNCATE t3; INSERT INTO t VALUES (201, 'good')"), wait, tables("t"),
				stopped(sql("CREATE TABLE t4 PARTITION OF t DEFAULT", "INSERT INTO t VALUES (300, 'bad')", "TRUNCATE t4")),
			},
		},
		{
			name: "duplicates between two keys", before: "ALTER TABLE t REPLICA IDENTITY FULL",
			steps: []step{sql("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1, 'dup'); DELETE FROM t WHERE v = 'dup'; ALTER TABLE t ADD PRIMARY KEY (id)")},
		},
		{
			name: "publication altered", before: "ALTER TABLE t ADD n int; CREATE TABLE keyless (x int); INSERT INTO keyless VALUES (1)",
			steps: []step{
				sql("ALTER PUBLICATION {name} DROP TABLE t; DELETE FROM t WHERE id = 2"), wait, tables("t"),
				sql("ALTER PUBLICATION {name} SET (publish = 'insert'); UPDATE t SET v = 'unseen'"), wait, tables("t"),
				sql("ALTER PUBLICATION {name} SET TABLE t (id, n) WHERE (id > 5), keyless; INSERT INTO t VALUES (3, 'filtered', 3), (6, 'cut', 6)"), wait, tables("t"),
				sql("UPDATE keyless SET x = 2"),
				stopped(sql("ALTER PUBLICATION {name} DROP TABLE t", "UPDATE t SET n = 9", "ALTER PUBLICATION {name} ADD TABLE t")), wait, tables("t"),
				sql("DROP PUBLICATION {name}", "DELETE FROM t WHERE id = 3"),
			},
		},
		{
			name: "large rows", before: tableU, settings: tAndU, compare: tables("t", "u"),
			steps: []step{
				sql("INSERT INTO t VALUES (3, "+noise("200000")+")", "INSERT INTO t VALUES (4, "+noise("540000")+")", "INSERT INTO t VALUES (5, 'small')"),
				othersGoOn("public.t", "id=4", "1728", "max_row_bytes"), equal("siphon_t", "SELECT * FROM t WHERE id <> 4"),
				func(p *pipeline) {
					if letters := p.records(p.name + "._dead_letters"); len(letters) != 1 || !strings.Contains(string(letters[0].Value), `"table":"public.t","key":"id=4"`) {
						p.Fatalf("dead letters: %v", letters)
					}
				},
				stopped(), stuck("id=4"),
				sql("ALTER TABLE t RENAME id TO number", "UPDATE t SET v = 'shrunk' WHERE number = 4"),
			},
		},
		{
			name: "rows set aside until a delete or a reload", settings: "max_row_bytes: 1024\n" + justT,
			steps: []step{
				sql("INSERT INTO t SELECT i, repeat('x', 5000000) FROM generate_series(3, 4) i"), stuck("id=3", "id=4"),
				sql("DELETE FROM t WHERE id = 3"), fails("snapshot t", "id=4"),
				reconfigure(justT), stuck("id=4"), succeeds("snapshot t"),
			},
		},
		{
			name: "too many parts",
			steps: []step{
				ch("ALTER TABLE {name}.siphon_t MODIFY SETTING parts_to_throw_insert = 20"), ch("SYSTEM STOP MERGES {name}.siphon_t"),
				func(p *pipeline) {
					p.audit("siphon_t", "id")
					p.until("ClickHouse refuses an insert", func() bool {
						p.in(application, "INSERT INTO t SELECT max(id) + 1, 'more' FROM t")
						return strings.Contains(p.logs(), "Too many parts")
					})
				},
				heldUp("Too many parts"), ch("SYSTEM START MERGES {name}.siphon_t"), wait,
				chIs("SELECT count() = max(id) - 2 AND count() = uniqExact(id) FROM {name}.audit_siphon_t", "1"),
			},
		},
	})
}
