package e2e

import (
	"bytes"
	"strings"
	"testing"
)

// migration tries the statements twice: as the producer runs, and while it is stopped.
func migration(name, before string, around func(...step) step, statements ...string) []scenario {
	return []scenario{
		{name: name, before: before, steps: []step{around(sql(statements...))}},
		{name: name + " while stopped", before: before, steps: []step{around(stopped(sql(statements...)))}},
	}
}

func keepingRows(steps ...step) step {
	return watching("SELECT count() FROM {name}.siphon_t FINAL", "3000", steps...)
}

func TestMigrations(t *testing.T) {
	var scenarios []scenario
	for _, pair := range [][]scenario{
		migration("add columns", "", withoutReload,
			"UPDATE t SET v = 'before'",
			"ALTER TABLE t ADD tier int NOT NULL DEFAULT 3; ALTER TABLE t ALTER tier SET DEFAULT 4",
			"INSERT INTO t VALUES (3, 'between')",
			`ALTER TABLE t ADD plain text, ADD odd text DEFAULT E'it''s \\ ? $1 {x:y}', ADD at timestamptz DEFAULT now(), ADD f float8 DEFAULT 0.1e-300,
				ADD d numeric(30, 4) DEFAULT -1.5, ADD a text[] DEFAULT '{x,NULL}', ADD none int[], ADD empty int[] NOT NULL DEFAULT '{}', ADD b bytea DEFAULT '\x00ff',
				ADD far date DEFAULT '9999-12-31', ADD yes bool DEFAULT true, ADD u uuid DEFAULT 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'`),
		migration("drop", "ALTER TABLE t ADD n int", withoutReload, "UPDATE t SET n = 1", "ALTER TABLE t DROP v", "UPDATE t SET n = 2 WHERE id = 2"),
		migration("drop and add again", "", withoutReload, "UPDATE t SET v = 'old'", "ALTER TABLE t DROP v; ALTER TABLE t ADD v text", "INSERT INTO t VALUES (3, 'new')"),
		migration("rename", "ALTER TABLE t ADD w text DEFAULT 'w', ADD at timestamp DEFAULT now(); UPDATE t SET at = 'infinity' WHERE id = 1", withoutReload,
			"ALTER TABLE t RENAME v TO x", "INSERT INTO t VALUES (3, 'x')", "ALTER TABLE t RENAME w TO v; ALTER TABLE t RENAME x TO w; ALTER TABLE t RENAME at TO seen"),
		migration("rename the key", manyInT, func(steps ...step) step { return withoutReload(keepingRows(steps...)) },
			"UPDATE t SET v = 'before' WHERE id = 1", "ALTER TABLE t RENAME id TO number; ALTER TABLE t ADD n int DEFAULT 7", "UPDATE t SET v = 'after' WHERE number = 2"),
		migration("nullability", "ALTER TABLE t ALTER v SET NOT NULL, ADD a int[] NOT NULL DEFAULT '{1}', ADD n int NOT NULL DEFAULT 1, ADD m int", withoutReload,
			"ALTER TABLE t ALTER v DROP NOT NULL, ALTER a DROP NOT NULL", "INSERT INTO t VALUES (3, NULL, NULL)",
			"ALTER TABLE t ALTER n DROP NOT NULL; UPDATE t SET n = NULL WHERE id = 3; UPDATE t SET n = 2, m = 2 WHERE id = 3; ALTER TABLE t ALTER n SET NOT NULL"),
		migration("changes that keep the values", "ALTER TABLE t ALTER v TYPE varchar(5); CREATE TYPE e AS ENUM ('a'); ALTER TABLE t ADD k e DEFAULT 'a'", withoutReload,
			"ALTER TYPE e ADD VALUE 'b'", "UPDATE t SET k = 'b' WHERE id = 1", "VACUUM FULL t", "CREATE INDEX ON t (v)", "ANALYZE t"),
		migration("wider varchar", "ALTER TABLE t ALTER v TYPE varchar(5)", withoutReload, "ALTER TABLE t ALTER v TYPE varchar(9)", "ALTER TABLE t ALTER v TYPE text"),
		migration("volatile default", manyInT, keepingRows, "ALTER TABLE t ADD tok uuid DEFAULT gen_random_uuid()", "ALTER TABLE t ADD s serial"),
		migration("default with no equivalent", "", all, "ALTER TABLE t ADD until timestamptz NOT NULL DEFAULT 'infinity'"),
		migration("retype", manyInT, keepingRows,
			"ALTER TABLE t ADD c int DEFAULT 12", "UPDATE t SET c = 1 WHERE id = 1", "ALTER TABLE t ALTER c TYPE bigint USING c * 100",
			"UPDATE t SET c = c + 1 WHERE id < 9", "ALTER TABLE t ALTER v TYPE int USING length(v)"),
		migration("rewrite within a type", "ALTER TABLE t ADD c int DEFAULT 12", all, "UPDATE t SET v = 'old'", "ALTER TABLE t ALTER c TYPE int USING c * 100"),
		migration("rewrite of the key", "", all, "ALTER TABLE t ALTER id TYPE bigint USING id + 100"),
		migration("key from int to bigint", "ALTER TABLE t ALTER id TYPE int;"+manyInT, keepingRows,
			"UPDATE t SET id = 5000 WHERE id = 1", "ALTER TABLE t ALTER id TYPE bigint"),
		migration("another key", manyInT+"ALTER TABLE t ADD u uuid NOT NULL DEFAULT gen_random_uuid()", all,
			"DELETE FROM t WHERE id = 3", "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (u, v)", "UPDATE t SET id = 1", "DELETE FROM t WHERE v = 'one'"),
		migration("enum label and composite type", "CREATE TYPE e AS ENUM ('a'); CREATE TYPE c AS (x int); ALTER TABLE t ADD k e[] DEFAULT '{a}', ADD p c; UPDATE t SET p = ROW(1)",
			func(steps ...step) step {
				return all(steps[0], wait, tables("t"), sql("ALTER TYPE c ADD ATTRIBUTE y int"))
			}, "ALTER TYPE e RENAME VALUE 'a' TO 'b'"),
		migration("label added, used and renamed", "CREATE TYPE e AS ENUM ('a'); ALTER TABLE t ADD k e", all,
			"ALTER TYPE e ADD VALUE 'pendng'", "UPDATE t SET k = 'pendng'", "ALTER TYPE e RENAME VALUE 'pendng' TO 'pending'"),
		migration("label in an array added, used and renamed", "CREATE TYPE e AS ENUM ('a'); ALTER TABLE t ADD k e[]", all,
			"ALTER TYPE e ADD VALUE 'pendng'", "UPDATE t SET k = '{a,pendng}'", "ALTER TYPE e RENAME VALUE 'pendng' TO 'pending'"),
		migration("table dropped and created again", "", all, "DROP TABLE t", "CREATE TABLE t (v text PRIMARY KEY, id date); INSERT INTO t VALUES ('new', '2020-01-01')"),
		migration("table swapped", "", all, "CREATE TABLE fresh (LIKE t INCLUDING ALL); INSERT INTO fresh VALUES (9, 'nine')",
			"ALTER TABLE t RENAME TO old; ALTER TABLE fresh RENAME TO t", "UPDATE old SET v = 'stale'", "INSERT INTO t VALUES (10, 'ten')"),
	} {
		scenarios = append(scenarios, pair...)
	}
	runScenarios(t, scenarios)
}

const secret = "hunter2-planted"

func (p *pipeline) noSecretIn(topics ...string) {
	for _, r := range p.records(topics...) {
		if bytes.Contains(r.Key, []byte(secret)) || bytes.Contains(r.Value, []byte(secret)) {
			p.Fatalf("the secret is in topic %s", r.Topic)
		}
	}
}

// secretStaysHome looks in every topic, log and ClickHouse table.
func secretStaysHome(p *pipeline) {
	p.wait()
	p.noSecretIn(p.topics()...)
	if strings.Contains(p.logs(), secret) {
		p.Fatal("the secret is in a log")
	}
	for table := range strings.FieldsSeq(p.chValue("SELECT arrayStringConcat(groupArray(name), ' ') FROM system.tables WHERE database = '{name}'")) {
		chIs("SELECT countIf(position(toString(tuple(*)), '"+secret+"') > 0) FROM {name}."+table, "0")(p)
	}
	chIs("SELECT countIf(position(create_table_query, '"+secret+"') > 0) FROM system.tables WHERE database = '{name}'", "0")(p)
}

// secretColumns returns the names that the columns with the secret have now. In an empty table only their defaults tell.
func (p *pipeline) secretColumns() []string {
	return strings.Fields(p.pgValue(`SELECT string_agg(key, ' ') FROM (
		SELECT key FROM t, json_each_text(row_to_json(t)) WHERE value LIKE '` + secret + `%'
		UNION SELECT column_name FROM information_schema.columns WHERE table_name = 't' AND column_default LIKE '%` + secret + `%') AS found`))
}

func withoutSecret(p *pipeline) { p.equal("siphon_t", "TABLE t", p.secretColumns()...) }

// secrets puts around about the step in which the secret takes the name of a published column for good.
func secrets(name, rule string, around func(...step) step) scenario {
	return scenario{
		name: name, settings: "tables: [{name: t, " + rule + "}]", compare: all(withoutSecret, secretStaysHome),
		before: "ALTER TABLE t ADD token text DEFAULT '" + secret + "', ADD n int DEFAULT 5; ALTER TABLE t REPLICA IDENTITY FULL",
		steps: []step{
			withoutReload(sql("UPDATE t SET v = 'a'", "ALTER TABLE t RENAME token TO label", "UPDATE t SET v = 'b'")),
			withoutReload(sql("ALTER TABLE t ALTER label TYPE varchar(90) USING label || '!'", "UPDATE t SET n = 6")),
			withoutReload(stopped(sql( // for a while the secret bears the name of a published column
				"ALTER TABLE t RENAME v TO aside; ALTER TABLE t RENAME label TO v", "UPDATE t SET n = 7",
				"ALTER TABLE t RENAME v TO hidden; ALTER TABLE t RENAME aside TO v", "INSERT INTO t VALUES (3, 'c')",
			))),
			around(stopped(sql("UPDATE t SET n = 8", "ALTER TABLE t DROP v; ALTER TABLE t RENAME hidden TO v", "UPDATE t SET n = 9"))),
			succeeds("snapshot t"),
			sql("CREATE TABLE copy (LIKE t INCLUDING ALL); INSERT INTO copy TABLE t; DROP TABLE t; ALTER TABLE copy RENAME TO t"),
		},
	}
}

func TestSchemas(t *testing.T) {
	runScenarios(t, []scenario{
		secrets("secret under exclude", "exclude: [token]", withoutReload),
		secrets("secret outside columns", "columns: [id, v, n]", func(steps ...step) step {
			return all(all(steps...), stuck("has taken the listed name v"), reconfigure("tables: [{name: t, columns: [id, n]}]"))
		}),
		{
			name: "secret renamed and copied unseen", settings: "tables: [{name: t, exclude: [token]}]", compare: all(withoutSecret, secretStaysHome),
			before: "ALTER TABLE t ADD token text DEFAULT '" + secret + "'",
			steps: []step{
				stopped(sql("ALTER TABLE t RENAME token TO api_token; CREATE TABLE copy (LIKE t INCLUDING ALL); INSERT INTO copy TABLE t; DROP TABLE t; ALTER TABLE copy RENAME TO t")),
				stuck("excluded column token", "api_token"), reconfigure("tables: [{name: t, exclude: [api_token]}]"),
				wait, withoutSecret, sql("DELETE FROM t"),
			},
		},
		{
			name: "a listed column replaced by a migration", settings: "tables: [{name: t, columns: [id, v]}]",
			steps: []step{
				withoutReload(sql("ALTER TABLE t ADD v2 int", "UPDATE t SET v2 = length(v)")), equal("siphon_t", "TABLE t", "v2"),
				sql("ALTER TABLE t DROP v; ALTER TABLE t RENAME v2 TO v"),
			},
		},
		{
			name: "table renamed",
			steps: []step{
				withoutReload(sql("CREATE SCHEMA other; ALTER TABLE t RENAME TO moved; ALTER TABLE moved SET SCHEMA other", "UPDATE other.moved SET v = 'followed'"), stopped()),
				equal("siphon_t", "TABLE other.moved"), sql("ALTER TABLE other.moved SET SCHEMA public; ALTER TABLE moved RENAME TO t"),
			},
		},
		{
			name: "table dropped", before: tableU, settings: tAndU, compare: tables("t", "u"),
			steps: []step{
				sql("DROP TABLE t"), othersGoOn("public.t does not exist"), stopped(), othersGoOn("public.t does not exist"),
				chIs("SELECT count() FROM {name}.siphon_t FINAL", "2"), sql(tableT + manyInT),
			},
		},
		{
			name: "old events",
			steps: []step{
				sql("ALTER TABLE t ALTER id TYPE int"), wait,
				sql("UPDATE t SET v = 'old'", "ALTER TABLE t ADD n int DEFAULT 1; ALTER TABLE t RENAME v TO w", "UPDATE t SET n = 2 WHERE id = 2"), wait,
				ch("TRUNCATE TABLE {name}.treeline_offsets"), wait, tables("t"), // every event is read again into the same table
				succeeds("replay t"), tables("t"), emptyClickHouse,
			},
		},
		{
			name: "odd names", settings: `tables: [{name: '"Odd.Name"'}, {name: '"My Schema"."größe?"'}]`,
			before: `CREATE TABLE "Odd.Name" (id int PRIMARY KEY, "a b" int, "a-b" int, a_b int, "9x" int, "p,q(r)" int, "größe" int, "` + "`" + `'""\?$1" int[]);
				INSERT INTO "Odd.Name" VALUES (1, 2, 3, 4, 5, 6, 7, '{8}');
				CREATE SCHEMA "My Schema"; CREATE TABLE "My Schema"."größe?" ("select" int PRIMARY KEY); INSERT INTO "My Schema"."größe?" VALUES (1)`,
			compare: all(tables("Odd.Name"), equal("siphon_My Schema_größe?", `TABLE "My Schema"."größe?"`)),
			steps: []step{
				sql(`INSERT INTO "Odd.Name" VALUES (2, 3, 4, 5, 6, 7, 8); ALTER TABLE "Odd.Name" RENAME "a b" TO "a)b"; TRUNCATE "My Schema"."größe?"`),
				succeeds(`snapshot "Odd.Name"`),
				sql(`ALTER TABLE "Odd.Name" ADD _siphon_deleted int`), stuck("column _siphon_deleted has the name of one that Treeline adds"),
				sql(`ALTER TABLE "Odd.Name" RENAME _siphon_deleted TO gone`),
			},
		},
		{
			name: "a user's materialized view outlasts a rebuild",
			steps: []step{
				func(p *pipeline) { p.audit("siphon_t", "v") },
				sql("ALTER TABLE t ALTER id TYPE int"), wait, sql("INSERT INTO t VALUES (3, 'after')"), wait,
				chIs("SELECT groupArray(v) FROM {name}.audit_siphon_t", "['after']"),
			},
		},
	})
}
