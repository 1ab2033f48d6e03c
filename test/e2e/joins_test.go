package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	looseTypes = `CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN email AS citext; CREATE DOMAIN serial_no AS int;
		CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);`
	unmatchable = "can be written differently"
)

// TestJoinTypes has a view through a table of its own for each pair of a pointer's type and a key's.
func TestJoinTypes(t *testing.T) {
	t.Parallel()
	refused := []string{
		"citext > citext", "text > citext", "email > email", "text > char(4)", "char(4) > varchar", "char(3) > char(4)", "bpchar > bpchar", "numeric > numeric",
		"int > numeric", "numeric(5,1) > numeric(5,2)", "int > numeric(9,2)", "float8 > float8", "int > real", "date > timestamp", "interval > interval",
		"text > text COLLATE caseless", "text COLLATE caseless > text", "jsonb > jsonb", "inet > cidr", "numrange > numrange",
	}
	right := []string{
		"smallint > bigint", "serial_no > int", "uuid > uuid", "varchar(9) > text", `text COLLATE "POSIX" > text`, "mood > mood", "char(4) > char(4)", "text > int",
		"char(36) > uuid", "numeric(9,0) > int", "numeric(5,2) > numeric(9,2)", "date > date", "timestamp > timestamptz", "bytea > bytea", "inet > inet",
		"ltree > ltree", "citext > text", "int4range > int4range",
	}
	p := newPipeline(t, "")
	p.in(superuser, looseTypes)
	p.in(application, "CREATE TABLE groups (id int PRIMARY KEY, parent int)")
	tables, views := "tables:\n- {name: groups}\n", "hierarchy:\n  table: groups\n  parent: parent\n  views:\n"
	for i, pair := range slices.Concat(refused, right) {
		pointer, key, _ := strings.Cut(pair, " > ")
		p.in(application, fmt.Sprintf("CREATE TABLE t%d (id %s PRIMARY KEY, next %s, home int)", i, key, pointer))
		tables += fmt.Sprintf("- {name: t%d}\n", i)
		views += fmt.Sprintf("  - {name: v%d, table: t%[1]d, namespace: next, via: {table: t%[1]d, namespace: home}}\n", i)
	}
	p.configure(tables + views)
	output := p.expect(1, "check", unmatchable)
	for i, pair := range slices.Concat(refused, right) {
		if got := strings.Contains(output, fmt.Sprintf("view v%d:", i)); got != (i < len(refused)) {
			t.Errorf("%s: refused is %t", pair, got)
		}
	}
	p.expect(2, "run", unmatchable)
}

func TestJoinsOfEveryKind(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, "")
	p.in(superuser, looseTypes)
	p.in(application, "CREATE TABLE t (id numeric PRIMARY KEY, up numeric, way numeric[], kind citext); CREATE TABLE n (id int PRIMARY KEY, up int, loose numeric)")
	const view = "table: n, parent: up, views: [{name: v, %s}]"
	for hierarchy, want := range map[string]string{
		"table: t, parent: up":                       "column up of table public.t points at",
		"table: t, traversal_ids: way":               "column way of table public.t points at",
		fmt.Sprintf(view, "table: t, namespace: up"): "column up of table public.t points at",
		fmt.Sprintf(view, "table: n, namespace: up, via: {table: n, namespace: loose}"):                                 "column loose of table public.n points at",
		fmt.Sprintf(view, "table: n, namespace: up, arrays: {a: {table: t, parent: up, value: id}}"):                    "column up of table public.t points at",
		fmt.Sprintf(view, "table: n, namespace: up, arrays: {a: {table: n, parent: up, value: id, where: {loose: 1}}}"): `column loose of table public.n can equal "1"`,
	} {
		p.configure("tables: [{name: t}, {name: n}]\nhierarchy: {" + hierarchy + "}")
		p.expect(1, "check", want)
	}
}

func TestJoins(t *testing.T) {
	const paths = "SELECT arraySort(groupArray(traversal_path)) FROM {name}.items FINAL"
	runScenarios(t, []scenario{
		{
			name: "numbers under one override, and a padded condition",
			before: `CREATE TABLE groups (id numeric PRIMARY KEY, parent numeric); INSERT INTO groups VALUES (1.0, NULL), (2, 1.00);
				CREATE TABLE t (id int PRIMARY KEY, home numeric); INSERT INTO t VALUES (1, 2.000), (2, 1);
				CREATE TABLE links (id int PRIMARY KEY, item bigint, kind char(8)); INSERT INTO links VALUES (5, 1, 'Issue'), (6, 1, 'Epic')`,
			settings: `tables: [{name: t, types: {home: 'Decimal(20, 0)'}}, {name: groups, types: {id: 'Decimal(20, 0)', parent: 'Decimal(20, 0)'}}, {name: links}]
hierarchy: {table: groups, parent: parent, views: [{name: items, table: t, namespace: home, arrays: {ids: {table: links, parent: item, value: id, where: {kind: Issue}}}}]}`,
			compare: all(chIs(paths, "['1/','1/2/']"), chIs("SELECT ids FROM {name}.items FINAL WHERE id = 1", "[5]"), succeeds("verify")),
		},
		{
			name: "a key becomes caseless", prepare: in(superuser, looseTypes),
			before:   "CREATE TABLE groups (id text PRIMARY KEY, parent text); INSERT INTO groups VALUES ('one', NULL), ('two', 'one')",
			settings: "tables: [{name: t}, {name: groups}]\nhierarchy: {table: groups, parent: parent, views: [{name: items, table: t, namespace: v}]}",
			compare:  chIs(paths, "['one/','one/two/']"),
			steps: []step{
				sql("ALTER TABLE groups ALTER id TYPE citext; ALTER TABLE t ALTER v TYPE citext; UPDATE t SET v = upper(v)"),
				stuck(unmatchable), fails("status", unmatchable), fails("check", unmatchable), chIs(paths, "['one/','one/two/']"),
				sql("ALTER TABLE groups ALTER id TYPE text; ALTER TABLE t ALTER v TYPE text USING lower(v)"),
			},
		},
	})
}
