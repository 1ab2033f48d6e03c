package e2e

import (
	"strings"
	"testing"
)

// additions is what a user adds to the table of t: a column of each kind, an index, a codec, a TTL and a setting.
var additions = all(
	ch("ALTER TABLE {name}.siphon_t ADD COLUMN twice Int64 MATERIALIZED id * 2, ADD COLUMN note String DEFAULT 'none', ADD INDEX mine (id, v) TYPE minmax GRANULARITY 4, MODIFY COLUMN v CODEC(ZSTD(3))"),
	ch("ALTER TABLE {name}.siphon_t MODIFY TTL toDateTime(_siphon_replicated_at) + INTERVAL 20 YEAR"),
	ch("ALTER TABLE {name}.siphon_t MODIFY SETTING merge_with_ttl_timeout = 77"),
)

func definitionHas(texts ...string) step {
	return func(p *pipeline) {
		definition := p.chValue("SELECT create_table_query FROM system.tables WHERE database = '{name}' AND name = 'siphon_t'")
		for _, text := range texts {
			if !strings.Contains(definition, text) {
				p.Fatalf("%q is missing from %s", text, definition)
			}
		}
	}
}

// replacedBy expects the steps to put another table in the place of t's.
func replacedBy(steps ...step) step {
	return func(p *pipeline) {
		const uuid = "SELECT uuid FROM system.tables WHERE database = '{name}' AND name = 'siphon_t'"
		before := p.chValue(uuid)
		if all(all(steps...), wait)(p); p.chValue(uuid) == before {
			p.Fatal("the table was not replaced")
		}
	}
}

func sameRowsBy(key string) step {
	return func(p *pipeline) {
		chIs("SELECT arrayStringConcat(groupArray(line), ',') FROM (SELECT concat("+key+", ' ', v) AS line FROM {name}.siphon_t FINAL ORDER BY "+key+")",
			p.pgValue("SELECT string_agg("+key+" || ' ' || v, ',' ORDER BY "+key+") FROM t"))(p)
	}
}

const narrowT = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT i, 'row' FROM generate_series(1, 40) i;"

// duringRebuild widens t's key, and takes the steps while the load of the new table cannot end.
func duringRebuild(successor string, steps ...step) step {
	return all(
		stopped(sql("ALTER TABLE t ALTER id TYPE bigint"), edit("rows_per_second: 0", "rows_per_second: 1")),
		untilCH("SELECT count() FROM system.tables WHERE database = '{name}' AND name = '_treeline_next_"+successor+"'"),
		all(steps...), stopped(edit("rows_per_second: 1", "rows_per_second: 0")), wait,
	)
}

func TestReplacements(t *testing.T) {
	const unhurried = "snapshot: {rows_per_second: 0}\n"
	carried := definitionHas("`note` String DEFAULT 'none'", "INDEX mine", "CODEC(ZSTD(3))", "toIntervalYear(20)", "merge_with_ttl_timeout = 77")
	computed := chIs("SELECT sum(twice) FROM {name}.siphon_t FINAL", "1640")
	carrying := func(name string, steps ...step) scenario {
		return scenario{name: name, before: narrowT, settings: unhurried + justT, compare: sameRowsBy("id"), steps: append([]step{additions}, steps...)}
	}
	changes := sql("INSERT INTO t (id, v) VALUES (100, 'inserted')", "UPDATE t SET v = 'updated' WHERE id = 100", "INSERT INTO t (id, v) VALUES (101, 'brief')", "DELETE FROM t WHERE id = 101")
	audit := func(table string) step {
		return all(ch("CREATE TABLE {name}.seen (line String) ENGINE = MergeTree ORDER BY () SETTINGS non_replicated_deduplication_window = 1000"),
			ch("CREATE MATERIALIZED VIEW {name}.watcher TO {name}.seen AS SELECT concat(id, ' ', ifNull(v, 'gone')) AS line FROM {name}."+table),
			sql("UPDATE t SET v = 'before' WHERE id = 1"), wait)
	}
	seenOnce := all(sql("UPDATE t SET v = 'after' WHERE id = 3"), wait,
		chIs("SELECT arraySort(groupArray(line)) FROM {name}.seen", "['1 before','100 inserted','100 updated','101 brief','101 gone','3 after']"))

	runScenarios(t, []scenario{
		carrying("a rebuild takes additions over", replacedBy(sql("ALTER TABLE t ALTER id TYPE bigint")), carried, computed),
		carrying("so does a replay", replacedBy(succeeds("replay t")), carried, computed),
		carrying("so does a copy, with their values",
			ch("ALTER TABLE {name}.siphon_t UPDATE note = 'kept' WHERE id = 7 SETTINGS mutations_sync = 1"),
			replacedBy(sql("ALTER TABLE t RENAME id TO number")), carried, computed, definitionHas("INDEX mine (number, v)"), sameRowsBy("number"),
			chIs("SELECT groupArray(number) FROM {name}.siphon_t WHERE note = 'kept'", "[7]"), sql("ALTER TABLE t RENAME number TO id")),
		carrying("additions made during a rebuild",
			duringRebuild("siphon_t", ch("ALTER TABLE {name}.siphon_t ADD COLUMN late UInt8 DEFAULT 9")), carried, computed, chIs("SELECT min(late) FROM {name}.siphon_t", "9")),
		{
			name: "an addition that does not fit", before: narrowT, compare: sameRowsBy("id"),
			steps: []step{
				ch("ALTER TABLE {name}.siphon_t ADD COLUMN loud Nullable(String) MATERIALIZED upper(v)"),
				sql("ALTER TABLE t ALTER v TYPE int USING length(v)"), stuck("what was added to it does not fit", "loud"),
				chIs("SELECT count() FROM {name}.siphon_t FINAL", "40"), ch("ALTER TABLE {name}.siphon_t DROP COLUMN loud"),
				untilCH("SELECT type = 'Nullable(Int32)' FROM system.columns WHERE database = '{name}' AND table = 'siphon_t' AND name = 'v'"),
			},
		},
		{
			name: "a materialized view gets a rebuild's changes", before: narrowT, settings: unhurried + justT,
			steps: []step{audit("siphon_t"), duringRebuild("siphon_t", changes), seenOnce},
		},
		{
			name: "so does one on a view", settings: unhurried + "tables: [{name: t}, {name: n}]\nhierarchy: {table: n, parent: up, views: [{name: items, table: t, namespace: home}]}",
			before: narrowT + "ALTER TABLE t ADD home int DEFAULT 1; CREATE TABLE n (id int PRIMARY KEY, up int); INSERT INTO n VALUES (1)",
			steps:  []step{audit("items"), duringRebuild("items", changes), seenOnce},
		},
	})
}
