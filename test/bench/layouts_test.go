package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"treeline/pkg/config"
	"treeline/test/gitlab"
)

const (
	inGroup = " WHERE startsWith(traversal_path, '" + gitlab.BigGroupPath + "')"
	newest  = " ORDER BY created_at DESC NULLS LAST, id DESC LIMIT 21"
)

func (q *queries) bySQL(form, sql string) contender {
	return contender{form, func() error { return q.clickHouse.Exec(q.b.Context(), sql) }}
}

// rule returns the preset's for Guest, with FINAL written out.
func (q *queries) rule() string {
	c, err := config.Load(q.config)
	q.must(err)
	rules := c.View("hierarchy_issues").Rules()
	rule := "(" + rules[0] + ") AND (NOT confidential OR " + rules[1] + ")"
	return strings.NewReplacer("{user_id:Int64}", strconv.Itoa(gitlab.Guest), "{admin:Nullable(Bool)}", "NULL", "{external:Nullable(Bool)}", "NULL").Replace(
		regexp.MustCompile(`FROM siphon_\w+`).ReplaceAllString(rule, "$0 FINAL"))
}

// copyGroup copies the group's issues into a table whose definition has the given replacements: one merged part, and four of updates.
func (q *queries) copyGroup(table, title string, replacements ...string) {
	definition := q.value("SELECT create_table_query FROM system.tables WHERE database = '" + q.name + "' AND name = 'hierarchy_issues'")
	changed := strings.NewReplacer(replacements...).Replace(definition)
	if changed == definition && replacements != nil {
		q.b.Fatalf("none of %q is in %s", replacements, definition)
	}
	statements := []string{
		strings.Replace(changed, ".hierarchy_issues", "."+table, 1),
		"INSERT INTO " + table + " SELECT * REPLACE (" + title + " AS title) FROM hierarchy_issues FINAL" + inGroup,
		"OPTIMIZE TABLE " + table + " FINAL", "SYSTEM STOP MERGES " + table,
	}
	for _, every := range []int{101, 1009, 3001, 3011} {
		statements = append(statements, fmt.Sprintf("INSERT INTO %[1]s SELECT * REPLACE (version + 1 AS version) FROM %[1]s WHERE id %% %d = 0", table, every))
	}
	for _, sql := range statements {
		q.ch(sql)
	}
}

// compareLayouts measures what else the view could be like.
func (q *queries) compareLayouts() {
	const index = "INDEX _by_version"
	rule := q.rule()
	q.copyGroup("plain", "title")
	q.copyGroup("lean", "title", "`traversal_path` String", "`traversal_path` LowCardinality(String)", "Array(Nullable(Int64))", "Array(Int64)")
	q.copyGroup("indexed", "title", index, "label_count UInt32 MATERIALIZED length(label_ids), INDEX a author_id TYPE set(1000) GRANULARITY 1, INDEX i iid TYPE bloom_filter GRANULARITY 1, "+index)
	q.copyGroup("wide", "repeat(title, 50)")
	q.copyGroup("wide_granules", "repeat(title, 50)", "index_granularity_bytes = 1048576", "index_granularity_bytes = 10485760")
	count := func(form, table, condition string) contender {
		return q.bySQL(form, "SELECT count() FROM "+table+" FINAL"+inGroup+" AND "+condition)
	}
	page := func(table, order string) string {
		return "SELECT * FROM " + table + " FINAL" + inGroup + " AND state_id = 1 AND " + rule + order
	}

	q.race("a page's wide columns", q.bySQL("read last", page("plain", newest)), q.bySQL("read at once", page("plain", newest)+" SETTINGS query_plan_optimize_lazy_materialization = 0"))
	q.race("column types", count("as they are", "plain", rule), count("LowCardinality path, arrays without Nullable", "lean", rule))
	const ids = "(SELECT range(190, 1190))"
	q.race("any of 1000 labels", count("arrayExists with IN", "plain", "arrayExists(x -> x IN "+q.value(ids)+", label_ids)"), count("hasAny", "plain", "hasAny(label_ids, "+q.value(ids)+")"),
		q.bySQL("ARRAY JOIN with IN", "SELECT uniqExact(id) FROM plain FINAL ARRAY JOIN label_ids AS x"+inGroup+" AND x IN "+q.value(ids)))
	q.race("no label", count("empty()", "plain", "empty(label_ids)"), count("a materialized length", "indexed", "label_count = 0"))
	q.race("page by number of labels", q.bySQL("length()", page("plain", " ORDER BY length(label_ids) DESC, id DESC LIMIT 21")),
		q.bySQL("a materialized length", page("indexed", " ORDER BY label_count DESC, id DESC LIMIT 21")))
	q.race("by author", count("no index", "plain", "author_id = 4000"), count("set(1000)", "indexed", "author_id = 4000"))
	rare := "iid = " + q.value("SELECT min(iid) FROM plain")
	q.race("by a value of one row", count("no index", "plain", rare), count("bloom_filter", "indexed", rare))

	fmt.Println("a page's memory")
	for _, table := range []string{"plain", "wide", "wide_granules"} {
		for range 3 {
			q.ch(page(table, newest) + " SETTINGS log_comment = '" + table + "'")
		}
		q.ch("SYSTEM FLUSH LOGS")
		fmt.Printf("  %-14s titles of %s bytes: %s\n", table, q.value("SELECT round(avg(length(title))) FROM "+table),
			q.value("SELECT formatReadableSize(max(memory_usage)) FROM system.query_log WHERE log_comment = '"+table+"'"))
	}
}
