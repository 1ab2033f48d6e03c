package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// widening is the steps by which Rails and GitLab make a column a bigint.
type widening struct{ table, column, twin string }

func (w widening) expand(sql string) string {
	return strings.NewReplacer("TBL", w.table, "COL", w.column, "TWIN", w.twin).Replace(sql)
}

func (w widening) add() string  { return w.expand("ALTER TABLE TBL ADD TWIN bigint;") }
func (w widening) fill() string { return w.expand("UPDATE TBL SET TWIN = COL;") }
func (w widening) drop() string { return w.expand("ALTER TABLE TBL DROP TWIN;") }

func (w widening) swap() string {
	swap := "ALTER TABLE TBL RENAME COL TO aside; ALTER TABLE TBL RENAME TWIN TO COL; ALTER TABLE TBL RENAME aside TO TWIN;"
	if w.column == "id" {
		swap += "ALTER TABLE TBL DROP CONSTRAINT TBL_pkey, ADD PRIMARY KEY (id);"
	}
	return w.expand(swap)
}

func (w widening) whole() step { return sql(w.add(), w.fill(), w.swap(), w.drop()) }

const authored = "CREATE TABLE t (id int PRIMARY KEY, author_id int); INSERT INTO t SELECT i, i % 7 + 1 FROM generate_series(1, 2000) i;"

// widened expects that readers never see other values under the column's name. The limit on loads makes a bad moment last.
func widened(name, rule, before string, steps ...step) scenario {
	return scenario{
		name: name, before: authored + before, settings: "snapshot: {rows_per_second: 2000}\ntables: [{name: t, " + rule + "}]", compare: all(),
		steps: []step{
			watching("SELECT countIf(author_id = id % 7 + 1) FROM {name}.siphon_t FINAL", "2000", steps...),
			sql("INSERT INTO t (id, author_id) VALUES (2001, 7)"), wait, tables("t"), succeeds("verify"),
		},
	}
}

func TestSwaps(t *testing.T) {
	const list = "columns: [id, author_id]"
	author, key := widening{"t", "author_id", "author_id_big"}, widening{"t", "id", "id_convert_to_bigint"}
	rails := widening{"t", "author_id", "author_id_convert_to_bigint"}
	runScenarios(t, []scenario{
		widened("a twin from before the first start", list, author.add()+author.fill(), sql(author.swap()), wait, sql(author.drop())),
		widened("a twin of the key", list, key.add()+key.fill(), stopped(sql(key.swap(), key.drop()))),
		widened("a twin added later", list, "", sql(rails.add(), rails.fill()), wait, sql(rails.swap()), wait, sql(rails.drop())),
		widened("a twin that is never seen", list, "", stopped(rails.whole())),
		widened("a published twin", "", rails.add(), stopped(sql(rails.fill(), rails.swap())), wait, sql(rails.drop())),
		widened("an excluded twin", "exclude: [author_id_convert_to_bigint]", rails.add()+rails.fill(), sql(rails.swap()), wait, sql(rails.drop())),
		{
			name: "the twin of an excluded column", settings: "tables: [{name: t, exclude: [v]}]", compare: all(withoutSecret, secretStaysHome),
			before: "UPDATE t SET v = '" + secret + "'",
			steps: []step{
				sql("ALTER TABLE t ADD v_convert_to_varchar varchar", "UPDATE t SET v_convert_to_varchar = v"), secretStaysHome,
				sql("ALTER TABLE t DROP v; ALTER TABLE t RENAME v_convert_to_varchar TO v"),
			},
		},
		{
			name: "a secret takes a listed name", settings: "tables: [{name: t, columns: [id, v]}, {name: u}]", compare: tables("u"),
			before: tableU + "; ALTER TABLE t ADD token text DEFAULT '" + secret + "'",
			steps: []step{
				sql("ALTER TABLE t DROP v; ALTER TABLE t RENAME token TO v", "INSERT INTO t VALUES (3)"),
				othersGoOn("column token was left out of columns and has taken the listed name v"), stopped(), othersGoOn("add token to columns"),
				fails("check", "add token to columns"), func(p *pipeline) { p.noSecretIn(p.topics()...) },
				chIs("SELECT arraySort(groupArray(v)) FROM {name}.siphon_t FINAL", "['one','two']"),
				reconfigure("tables: [{name: t, columns: [id, v, token]}, {name: u}]"), wait, tables("t"),
			},
		},
		swapsUnderAView(),
	})
}

func swapsUnderAView() scenario {
	var twins, swaps, drops string
	for _, name := range []string{"t.id", "t.home", "t.cost", "groups.id", "groups.parent", "links.item", "links.label"} {
		table, column, _ := strings.Cut(name, ".")
		w := widening{table, column, column + "_convert_to_bigint"}
		twins, swaps, drops = twins+w.add()+w.fill(), swaps+w.swap(), drops+w.drop()
	}
	const right = "SELECT countIf(traversal_path = '1/2/' AND home = 2 AND labels = [id + 1]) FROM {name}.items FINAL"
	const costs = "SELECT count() FROM system.columns WHERE database = '{name}' AND table = 'items' AND startsWith(name, 'cost')"
	return scenario{
		name: "the columns of a view",
		before: `CREATE TABLE t (id int PRIMARY KEY, home int, cost int); INSERT INTO t SELECT i, 2, 9 FROM generate_series(1, 500) i;
			CREATE TABLE groups (id int PRIMARY KEY, parent int); INSERT INTO groups VALUES (1, NULL), (2, 1);
			CREATE TABLE links (n serial PRIMARY KEY, item int, label int); INSERT INTO links (item, label) SELECT id, id + 1 FROM t;` + twins,
		settings: `snapshot: {rows_per_second: 500}
tables: [{name: t, exclude: [id_convert_to_bigint]}, {name: groups, columns: [id, parent]}, {name: links, columns: [n, item, label]}]
hierarchy: {table: groups, parent: parent, views: [{name: items, table: t, namespace: home, exclude: [cost, home_convert_to_bigint],
  arrays: {labels: {table: links, parent: item, value: label}}}]}`,
		compare: all(chIs(costs, "0"), succeeds("verify")),
		steps: []step{
			watching(fmt.Sprintf("(%s), (%s)", right, costs), "(500,0)", sql(swaps), wait, sql(drops)),
			sql("UPDATE groups SET parent = NULL; INSERT INTO t VALUES (5000000000, 1, 9); INSERT INTO links (item, label) VALUES (5000000000, 5000000001)"), wait,
			equal("items", "SELECT id, home, home || '/' AS traversal_path, ARRAY[id + 1] AS labels FROM t"),
		},
	}
}

func TestViewExcludes(t *testing.T) {
	settings := func(name string) string {
		return "tables: [{name: t}]\nhierarchy: {table: t, parent: up, views: [{name: items, table: t, namespace: id, exclude: [" + name + "]}]}"
	}
	runScenarios(t, []scenario{{
		name: "a dropped column may stay there, and a typing error may not", before: "ALTER TABLE t ADD up int, ADD note text", settings: settings("note"),
		steps: []step{
			sql("ALTER TABLE t DROP note"), stopped(), wait,
			stopped(func(p *pipeline) {
				p.configure(settings("vv"))
				p.expect(2, "producer", "no column vv to exclude")
				p.configure(settings("v"))
			}),
		},
	}})
}
