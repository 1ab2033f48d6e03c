package e2e

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/pkg/avro"
	"treeline/pkg/event"
)

// plant inserts changed copies of a ClickHouse table's rows, which outrank the rows themselves.
func plant(table, changes, where string) step {
	version := "version"
	if strings.HasPrefix(table, "siphon_") {
		version = "_siphon_replicated_at"
	}
	if !strings.Contains(changes, "AS "+version) {
		changes += ", now64(6) AS " + version
	}
	return ch(fmt.Sprintf("INSERT INTO {name}.%[1]s SELECT * REPLACE (%s) FROM (SELECT * FROM {name}.%[1]s FINAL WHERE %[3]s)", table, changes, where))
}

func lose(table, where string) step {
	return ch("ALTER TABLE {name}." + table + " DELETE WHERE " + where + " SETTINGS mutations_sync = 1")
}

// mends expects the repair to succeed, by no other means than publishing rows again.
func mends(names string, texts ...string) step {
	return func(p *pipeline) {
		if output := p.expect(0, "verify --repair "+names, texts...); strings.Contains(output, "replay") || strings.Contains(output, "snapshot") {
			p.Fatal(output)
		}
	}
}

func TestVerifyFaults(t *testing.T) {
	runScenarios(t, []scenario{
		treeScenario("in a table",
			succeeds("verify", "public.t: 4000 rows, equal", "items: 4000 rows, equal", "by_project: 4000 rows, equal", "namespace_traversal_paths: 5 rows, equal"),
			plant("siphon_t", "'"+secret+"' AS title, NULL AS project_id", "id = 5"), lose("siphon_t", "id = 6"), plant("siphon_t", "7000 AS id", "id = 7"),
			audited("siphon_t", "id"), succeeds("verify items"),
			func(p *pipeline) {
				output := p.expect(1, "verify t", "public.t: 4000 rows, 3 differ\n  id=5: differs in title, project_id\n  id=6: missing\n  id=7000: extra\n", "items: 4000 rows, equal")
				if strings.Contains(output, secret) || strings.Contains(output, "namespaces") {
					p.Fatal(output)
				}
			},
			mends("", "public.t: 3 rows mended"), chIs("SELECT arraySort(groupArray(id)) FROM {name}.audit_siphon_t", "[5,6,7000]"),
			func(p *pipeline) { p.expect(2, "verify nothing", "neither a table nor a view") },
		),
		treeScenario("in a view",
			plant("items", "[30, 4] AS labels", "id = 1"), plant("items", "'wrong' AS title", "id = 2"), lose("items", "id = 3"), plant("items", "7000 AS id", "id = 4"),
			plant("items", "'7/2/' AS traversal_path", "id IN (5, 8)"), lose("items", "id = 8 AND traversal_path != '7/2/'"),
			plant("namespace_traversal_paths", "'7/2/' AS traversal_path", "id = 10"), plant("namespace_traversal_paths", "11 AS id", "id = 20"),
			audited("items", "id, deleted"), audited("siphon_t", "id"),
			mends("", "items: 4000 rows, 6 differ\n  id=1: differs in labels\n  id=2: differs in title\n  id=3: missing\n"+
				"  id=5: under a stale path\n  id=8: under a stale path\n  id=7000: extra\n", "items: 6 rows mended",
				"namespace_traversal_paths: 5 rows, 2 differ\n  id=10: under a stale path\n  id=11: extra\n"),
			chIs("SELECT (arraySort(groupArrayIf(id, NOT deleted)), arraySort(groupArrayIf(id, deleted))) FROM {name}.audit_items", "([1,2,3,5,8],[5,8,7000])"),
			chIs("SELECT count() FROM {name}.audit_siphon_t", "0"),
		),
		{
			name: "under odd keys", compare: tables("t", "u"), settings: `tables: [{name: t}, {name: u, types: {n: "Decimal(12, 2)"}}]`,
			before: `CREATE TYPE mood AS ENUM ('sad', 'glad');
				CREATE TABLE t (word text COLLATE "en-x-icu", id uuid, at timestamptz, v int, PRIMARY KEY (word, id, at)) PARTITION BY HASH (id);
				CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
				INSERT INTO t SELECT (ARRAY['', 'a', 'B', 'é?$1', E'z\n''"'])[i % 5 + 1], md5(i::text)::uuid, '0001-01-01'::timestamptz + i * interval '400 days 0.1 s', i FROM generate_series(1, 3000) i;
				CREATE TABLE u (m mood, raw bytea, amount numeric, n int, day date, tags text[], f float8, b bool, v int, PRIMARY KEY (m, raw, amount, n, day, tags, f, b));
				INSERT INTO u SELECT 'glad', '\x00ff', 1.10, -10 * i, '1900-01-01', ARRAY['a "b"', NULL, '\'], 0.1, true, i FROM generate_series(1, 3) i`,
			steps: []step{
				plant("siphon_t", "0 AS v", "v <= 5"), lose("siphon_t", "v = 6"), plant("siphon_t", "'b' AS word", "v = 7"),
				plant("siphon_u", "0 AS v", "v = 1"), lose("siphon_u", "v = 2"), plant("siphon_u", "'1.1' AS amount", "v = 3"),
				mends("", "public.t: 3000 rows, 7 differ", `word="b", id=8f14e45f-ceea-167a-5a36-dedd4bea2543, at=0008-09-01 00:00:00.700000: extra`, "public.u: 3 rows, 3 differ",
					`m="glad", raw=\x00ff, amount="1.10", n=-20, day=1900-01-01, tags=`, "public.t: 7 rows mended", "public.u: 3 rows mended"),
			},
		},
		{
			name: "with the least rights, after a rename", before: "ALTER TABLE t ADD hidden text DEFAULT '" + secret + "'",
			settings: "tables: [{name: t, exclude: [hidden]}]", compare: equal("siphon_t", "TABLE t", "hidden"),
			steps: []step{
				plant("siphon_t", "'wrong' AS v", "id = 1"), in(superuser, "ALTER TABLE t RENAME v TO w; ALTER TABLE t RENAME hidden TO v; ALTER TABLE t RENAME TO renamed",
					"ALTER TABLE renamed OWNER TO postgres; GRANT SELECT (id, w) ON renamed TO {name}"),
				mends("t", "id=1: differs in w\n"), in(superuser, "ALTER TABLE renamed RENAME v TO hidden; ALTER TABLE renamed RENAME TO t"),
			},
		},
		{
			name: "rows set aside, and a pipeline that stands still", before: "CREATE TABLE t (at timestamp PRIMARY KEY, n numeric(8, 2) NOT NULL, v text); INSERT INTO t VALUES ('2020-01-01', 1)",
			settings: "max_row_bytes: 1024\n" + justT,
			steps: []step{
				sql("INSERT INTO t VALUES ('infinity', 2, ''), ('2021-01-01', 'NaN', ''); UPDATE t SET v = repeat('v', 2000) WHERE n = 1"),
				func(p *pipeline) {
					output := p.expect(1, "verify --repair", "3 differ", "at=infinity: set aside", "at=2021-01-01 00:00:00.000000: set aside", "at=2020-01-01 00:00:00.000000: set aside", "`treeline wait`")
					if strings.Contains(output, "again") {
						p.Fatal(output)
					}
				},
				sql("DELETE FROM t WHERE n <> 1; UPDATE t SET v = ''"), wait,
				stopped(succeeds("verify", "1 rows, equal"), sql("UPDATE t SET v = 'new'"), fails("verify --timeout 1s", "1 differ or are still on their way", "made no headway")),
				succeeds("verify"),
			},
		},
	})
}

// forge publishes an event of t's topic again, as if the row had been deleted. All that is made from the topic then lacks it.
func forge(p *pipeline) {
	records := p.records(p.name + ".public.t")
	r := records[slices.IndexFunc(records, func(r *kgo.Record) bool { return r.Key[0] == avro.Present })]
	e, err := event.Decode(r.Value)
	p.must(err)
	e.Op, e.Version = event.Delete, e.Version+1
	p.withKafka(func(ctx context.Context, client *kgo.Client, _ *kadm.Client) {
		p.must(client.ProduceSync(ctx, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: e.Append(nil)}).FirstErr())
	}, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	p.wait()
}

func TestVerifyEscalates(t *testing.T) {
	runScenarios(t, []scenario{
		treeScenario("to the source, for a row that the enricher has wrong",
			forge, mends("items", ": missing", "reading the rows of public.t again", "items: 1 rows mended"),
		),
		{
			name: "not while a namespace is set aside", before: tree + "ALTER TABLE namespaces ADD note text", settings: "max_row_bytes: 1024" + treeSettings(byIDs), compare: sameViews,
			steps: []step{withoutReload(
				sql("UPDATE namespaces SET traversal_ids = '{2,100}', note = repeat('n', 2000) WHERE id = 100"),
				fails("verify --repair items", "1000 differ", "table public.namespaces has rows set aside"), sql("UPDATE namespaces SET note = ''"),
			)},
		},
		{
			name: "to a replay, for a future version and a key that cannot be", before: "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE t (m mood PRIMARY KEY, v text); INSERT INTO t VALUES ('sad'), ('glad')",
			steps: []step{
				plant("siphon_t", "'wrong' AS v, now64(6) + INTERVAL 1 YEAR AS _siphon_replicated_at", "m = 'sad'"), plant("siphon_t", "'mad' AS m", "m = 'glad'"),
				withoutReload(succeeds("verify --repair", `m="sad": differs in v`, `m="mad": extra`, "replaying", "2 rows mended")),
			},
		},
		{
			name: "to a snapshot, for many rows and a topic without its history", before: "INSERT INTO t SELECT generate_series(3, 25000)",
			steps: []step{
				plant("siphon_t", "'wrong' AS v", "true"), deleteRecords("{name}.public.t"),
				succeeds("verify --repair", "about 25000 differ", "and 24980 more", "lost part of its history", "taking a snapshot", "25000 rows mended"),
			},
		},
	})
}

func TestVerifyShards(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, "")
	sharded(p)
	p.in(application, tableT)
	p.configure(justT)
	const twice = "INSERT INTO {name}_local.siphon_t SELECT * FROM {name}.siphon_t FINAL WHERE id = 1 LIMIT 1"
	all(start("run"), wait, succeeds("verify"), onShard(0, ch(twice)), onShard(1, ch(twice)),
		succeeds("verify --repair", "id=1: extra, on a second shard", "1 rows mended"), tables("t"))(p)
}

// verifiedValues has a row for the nth value of every sample. All must be equal in the pass, and again in the closer look that a wrong column brings about.
func verifiedValues(name, before, settings string, samples []sample, between ...step) scenario {
	columns, rows := []string{"id serial PRIMARY KEY", "marker int"}, make([]string, 7)
	for i, s := range samples {
		columns = append(columns, fmt.Sprintf("c%d %s", i, s.postgres))
	}
	var report strings.Builder
	for n := range rows {
		values := []string{"DEFAULT", "0"}
		for _, s := range samples {
			values = append(values, append(append([]string{"NULL"}, s.values...), "NULL", "NULL", "NULL", "NULL", "NULL")[n])
		}
		rows[n] = "INSERT INTO t VALUES (" + strings.Join(values, ", ") + ");"
		fmt.Fprintf(&report, "  id=%d: differs in marker\n", n+1)
	}
	return scenario{
		name: name, settings: settings, before: before + "CREATE TABLE t (" + strings.Join(columns, ", ") + ");" + strings.Join(rows, ""),
		steps: []step{all(between...), stopped(succeeds("verify --timeout 1s", "7 rows, equal")), plant("siphon_t", "1 AS marker", "true"), mends("", report.String())},
	}
}

func TestVerifyValues(t *testing.T) {
	ascii := verifiedValues("bytes that are no text", "", "", []sample{{postgres: "text", values: []string{`convert_from('\xe9ff', 'SQL_ASCII')`}}})
	ascii.database, ascii.compare = "TEMPLATE template0 LOCALE 'C' ENCODING 'SQL_ASCII'", all()
	runScenarios(t, []scenario{
		verifiedValues("exact", ownTypes, "", exactSamples), ascii,
		verifiedValues("stand-ins and overrides", "", "tables: [{name: t, types: {c5: 'Decimal(20, 3)', c6: String, c7: DateTime64, c8: Int16, c9: Float32}}]", []sample{
			{postgres: "numeric(8, 2)", values: []string{"'NaN'", "1"}},
			{postgres: "timestamptz", values: []string{"'infinity'", "'-infinity'", "'12000-01-01'"}},
			{postgres: "date", values: []string{"'0300-06-01 BC'", "'infinity'"}},
			{postgres: "text[]", values: []string{"'[5:6]={x,y}'", "'{{a,b},{c,d}}'"}},
			{postgres: "date[]", values: []string{"'{infinity}'", "'{0100-01-01}'"}},
			{postgres: "numeric(12, 3)", values: []string{"1.125"}},
			{postgres: "int[]", values: []string{"'{{1},{2}}'"}},
			{postgres: "date", values: []string{"'1500-01-01'"}},
			{postgres: "int", values: []string{"7", "70000"}},
			{postgres: "float8", values: []string{"1.5"}},
		}, sql("UPDATE t SET c2 = '0100-01-01' WHERE id = 1; ALTER TABLE t RENAME c0 TO price; ALTER TABLE t ADD added int[] DEFAULT '{1}'"), wait),
	})
}

// churn keeps changing a few rows, their links and their groups, often back to what they were.
func (p *pipeline) churn() func(context.Context) error {
	conn := p.session("churn")
	return func(stop context.Context) error {
		random := rand.New(rand.NewPCG(1, 2))
		for stop.Err() == nil {
			statement := []string{
				"UPDATE t SET project_id = $1::int % 5 WHERE id = $1 % 100",
				"UPDATE t SET namespace_id = (ARRAY[10, 20, 100])[$1::int % 3 + 1] WHERE id = $1",
				"INSERT INTO t (id, namespace_id) VALUES (5000 + $1::int % 20, 100) ON CONFLICT DO NOTHING",
				"DELETE FROM t WHERE id = 5000 + $1::int % 20",
				"INSERT INTO links (target, kind, label) VALUES ($1::int % 50, 'Issue', $1 % 3)",
				"UPDATE links SET kind = CASE kind WHEN 'Issue' THEN 'Epic' ELSE 'Issue' END, label = $1::int % 7 WHERE id = $1 % 40",
				"DELETE FROM links WHERE id = $1::int",
				"UPDATE projects SET home = 10 + $1::int % 2 * 10 WHERE id = 1",
				"UPDATE namespaces SET parent_id = 10 + $1::int % 2 * 10, traversal_ids = ARRAY[1, 10 + $1 % 2 * 10, 100] WHERE id = 100",
			}[random.IntN(9)]
			if _, err := conn.Exec(context.WithoutCancel(stop), statement, random.IntN(4000)); err != nil {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
		return nil
	}
}

// meanwhile takes the steps once verify has begun to read t, and expects it to find nothing.
func meanwhile(steps ...step) step {
	return func(p *pipeline) {
		p.in("migration", "BEGIN; LOCK TABLE t")
		ended := make(chan struct{})
		defer func() { <-ended }()
		go func() {
			defer close(ended)
			if output, status := p.command("verify", "t"); status != 0 {
				p.Errorf("verify: exit status %d\n%s", status, output)
			}
		}()
		untilPG(`SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = '{name}' AND wait_event_type = 'Lock' AND query LIKE '%ORDER BY%LIMIT 256'`)(p)
		all(all(steps...), in("migration", "COMMIT"))(p)
	}
}

func TestVerifyLive(t *testing.T) {
	// Groups 50 and 51 are a cycle, 52 has lost its parent, and 1256 is one level too deep.
	const broken = `INSERT INTO namespaces (id, parent_id) VALUES (50, 51), (51, 50), (52, 53), (1000, NULL); UPDATE t SET namespace_id = 50 + id % 3 WHERE id > 3990;
		INSERT INTO namespaces (id, parent_id) SELECT i, i - 1 FROM generate_series(1001, 1256) i`
	runScenarios(t, []scenario{
		treeScenario("writes and moves", func(p *pipeline) {
			all(plant("siphon_t", "'wrong' AS body", "id = 4000"), plant("items", "'7/2/' AS traversal_path", "id = 4"))(p)
			p.under(p.churn(), func(p *pipeline) {
				output := p.expect(0, "verify --repair t links", "1 differ\n  id=4000: differs in body\n", "1 differ\n  id=4: under a stale path\n", "items: 1 rows mended")
				if strings.Count(output, "rows, equal") != 2 {
					p.Fatalf("by_project or links raised a false alarm:\n%s", output)
				}
			})
		}),
		{
			name: "DDL and reloads", before: tree + broken, settings: treeSettings(byParent), compare: all(),
			steps: []step{
				succeeds("verify namespaces", "namespace_traversal_paths: 265 rows, equal"),
				meanwhile(in("migration", "ALTER TABLE t RENAME title TO x; ALTER TABLE t RENAME body TO title; ALTER TABLE t ADD tier int DEFAULT 3; UPDATE namespaces SET parent_id = 2 WHERE id = 10")),
				meanwhile(in("migration", "ALTER TABLE t ALTER x TYPE text USING upper(x)")),
				meanwhile(in("migration", "ALTER TABLE t ALTER id TYPE bigint; TRUNCATE links")),
			},
		},
	})
}

func untilMetrics(address string, lines ...string) step {
	return func(p *pipeline) {
		for _, line := range lines {
			p.until("the metrics have "+line, func() bool {
				response, err := http.Get("http://" + address + "/metrics")
				p.must(err)
				defer func() { _ = response.Body.Close() }()
				text, err := io.ReadAll(response.Body)
				p.must(err)
				return strings.Contains(string(text), "\n"+line)
			})
		}
	}
}

func TestVerifyInBackground(t *testing.T) {
	address := freeAddress(t)
	runScenarios(t, []scenario{{
		name: "reports and does not repair", before: "CREATE TABLE t (id text PRIMARY KEY, v text); INSERT INTO t VALUES ('" + secret + "'), ('b'), ('c')",
		settings: "verify: {every: 1s, rows_per_second: 4}\nhttp: {listen: '" + address + "'}\n" + justT,
		steps: []step{
			untilMetrics(address, `treeline_verify_differing_rows{table="public.t"} 0`, `treeline_verify_last_completed_timestamp_seconds{table="public.t"} 1`, `treeline_verify_rows_compared_total{table="public.t"} `),
			plant("siphon_t", "'wrong' AS v", "id != 'c'"), untilMetrics(address, `treeline_verify_differing_rows{table="public.t"} 2`), untilLog("differing=2"),
			mends("t", "2 rows mended"), untilMetrics(address, `treeline_verify_differing_rows{table="public.t"} 0`),
			func(p *pipeline) {
				if strings.Contains(p.logs(), secret) {
					p.Fatal("a key is in the log")
				}
			},
		},
	}})
}
