package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// The comparison shares no code with the product. ClickHouse prints each value; PostgreSQL
// reads it as the source column's type, and compares its own text of the two.

// equal compares a ClickHouse table with a query on the source, less the hidden columns: the same columns, and the same rows.
func (p *pipeline) equal(table, query string, hidden ...string) {
	p.Helper()
	ctx, source := context.Background(), p.session(superuser)
	types := p.chColumns(table)
	described, err := source.PgConn().Prepare(ctx, "", query, nil)
	p.must(err)

	var printed, theirs, ours, parameters []string
	for _, f := range described.Fields {
		chType, exists := types[f.Name]
		if delete(types, f.Name); exists == slices.Contains(hidden, f.Name) {
			p.Fatalf("%s: column %s exists: %t; hidden: %v", table, f.Name, exists, hidden)
		} else if !exists {
			continue
		}
		pgType := p.pgValue(fmt.Sprintf("format_type(%d, %d)", f.DataTypeOID, f.TypeModifier))
		value := fmt.Sprintf("c%d", len(printed))
		ours = append(ours, value+"::"+pgType)
		if strings.Contains(chType, "String") && !strings.HasPrefix(chType, "Array") {
			ours[len(ours)-1] = value // it has to be the very text
		}
		printed, theirs = append(printed, chText(f.Name, chType, pgType, types)), append(theirs, pgx.Identifier{f.Name}.Sanitize())
		parameters = append(parameters, fmt.Sprintf("unnest($%d::text[]) AS %s", len(printed), value))
	}
	for name := range types {
		if !strings.HasPrefix(name, "_") && name != "version" && name != "deleted" {
			p.Fatalf("%s has the column %s, which the source lacks", table, name)
		}
	}

	var differences []string
	var count int
	sql := fmt.Sprintf(`WITH postgres AS (SELECT %s AS row FROM (%s) AS q), clickhouse AS (SELECT %s AS row FROM (SELECT %s) AS q),
		differences AS (SELECT 'only in PostgreSQL: ' || row AS line, row FROM (TABLE postgres EXCEPT ALL TABLE clickhouse) AS d
			UNION ALL SELECT 'only in ClickHouse: ' || row, row FROM (TABLE clickhouse EXCEPT ALL TABLE postgres) AS d)
		SELECT (SELECT count(*) FROM differences), ARRAY(SELECT left(line, 400) FROM differences ORDER BY row LIMIT 10)`,
		pgRow(theirs), query, pgRow(ours), strings.Join(parameters, ", "))
	p.must(source.QueryRow(ctx, sql, p.chValues(table, printed)...).Scan(&count, &differences))
	if count > 0 {
		p.Fatalf("%s differs from the source in %d rows:\n%s", table, count, strings.Join(differences, "\n"))
	}
}

func pgRow(values []string) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = fmt.Sprintf("CASE WHEN num_nulls(%s) = 0 THEN format('%%s', %[1]s) END", v)
	}
	return "ARRAY[" + strings.Join(texts, ", ") + `]::text COLLATE "C"`
}

func chName(name string) string { return "`" + chBytes(name) + "`" }

func chBytes(s string) string {
	var escaped strings.Builder
	for _, c := range []byte(s) {
		fmt.Fprintf(&escaped, `\x%02x`, c)
	}
	return escaped.String()
}

// chText returns the SQL that prints a column as PostgreSQL reads it.
func chText(name, chType, pgType string, types map[string]string) string {
	scalar := "toString(%s)"
	if strings.HasPrefix(pgType, "bytea") {
		scalar = `concat('\\x', lower(hex(%s)))`
	}
	text := fmt.Sprintf(scalar, chName(name))
	if strings.HasPrefix(chType, "Array") {
		item := `concat('"', replaceAll(replaceAll(` + fmt.Sprintf(scalar, "_x") + `, '\\', '\\\\'), '"', '\\"'), '"')`
		text = fmt.Sprintf("concat(char(123), arrayStringConcat(arrayMap(_x -> ifNull(%s, 'NULL'), %s), ','), char(125))", item, chName(name))
		if flag := "_" + name + "_is_null"; types[flag] != "" {
			text = fmt.Sprintf("if(%s, NULL, %s)", chName(flag), text)
		}
	}
	return fmt.Sprintf("CAST(if(mapContains(_inexact, '%s'), _inexact['%[1]s'], %s), 'Nullable(String)')", chBytes(name), text)
}

func (p *pipeline) chColumns(table string) map[string]string {
	p.Helper()
	var columns []struct {
		Name string `ch:"name"`
		Type string `ch:"type"`
	}
	p.must(p.clickhouse.Select(context.Background(), &columns, "SELECT name, type FROM system.columns WHERE database = ? AND table = ?", p.name, table))
	types := map[string]string{}
	for _, c := range columns {
		types[c.Name] = c.Type
	}
	return types
}

// chValues returns a []*string for each expression.
func (p *pipeline) chValues(table string, expressions []string) []any {
	p.Helper()
	rows, err := p.clickhouse.Query(context.Background(), fmt.Sprintf("SELECT [%s] FROM %s.%s FINAL", strings.Join(expressions, ", "), p.name, chName(table)))
	p.must(err)
	columns := make([][]*string, len(expressions))
	for rows.Next() {
		var row []*string
		p.must(rows.Scan(&row))
		for i, value := range row {
			columns[i] = append(columns[i], value)
		}
	}
	p.must(rows.Err())
	arguments := make([]any, len(columns))
	for i, c := range columns {
		arguments[i] = c
	}
	return arguments
}

// equalTables compares tables of the public schema.
func (p *pipeline) equalTables(tables ...string) {
	p.Helper()
	for _, table := range tables {
		p.equal("siphon_"+table, "TABLE "+pgx.Identifier{table}.Sanitize())
	}
}

// audit starts an append-only materialized view of some of a table's columns, as a user would.
func (p *pipeline) audit(table, columns string) {
	p.Helper()
	attach := func(database string) step {
		query := "SELECT " + columns + " FROM " + database + "." + table
		return all(
			ch("CREATE TABLE "+database+".audit_"+table+" ENGINE = MergeTree ORDER BY () SETTINGS non_replicated_deduplication_window = 1000 EMPTY AS "+query),
			ch("CREATE MATERIALIZED VIEW "+database+".auditor_"+table+" TO "+database+".audit_"+table+" AS "+query),
		)
	}
	if p.shards == nil {
		attach("{name}")(p)
		return
	}
	onBoth(attach("{name}_local"))(p)
	p.ch("CREATE TABLE {name}.audit_" + table + " AS {name}_local.audit_" + table + " ENGINE = Distributed(pair, {name}_local, audit_" + table + ")")
}
