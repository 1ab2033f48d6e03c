package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
)

// ClickHouse is read as users read it, by the public name and with FINAL. It sends keys and hashes, and no other value but paths.

func binarySQL(values ...string) string {
	return "formatRowNoNewline('RowBinary', " + strings.Join(values, ", ") + ")"
}

func hashSQL(values ...string) string { return "xxHash64(" + binarySQL(values...) + ")" }

func (s *subject) keySQL() string {
	var names []string
	for _, c := range s.key() {
		names = append(names, warehouse.Quote(c.Name))
	}
	return binarySQL(names...)
}

// valueSQL matches row.appendValue.
func valueSQL(c column.Column) string {
	sql := warehouse.Quote(c.Name)
	if c.Type.Kind == column.FarDate {
		sql = fmt.Sprintf("if(mapContains(%s, %s), defaultValueOfArgumentType(%s), %[3]s)", column.Inexact, warehouse.Literal(c.Name), sql)
	}
	if flag := c.NullFlag(); flag != "" {
		sql += ", " + warehouse.Quote(flag)
	}
	return sql
}

// checkColumns fails unless ClickHouse has the subject's columns. It may have others, which are the user's.
func (v *verifier) checkColumns(ctx context.Context, s *subject) error {
	var have []string
	err := v.db.QueryRow(ctx, fmt.Sprintf("SELECT groupArray(name || ' ' || type) FROM system.columns WHERE database = %s AND table = %s",
		warehouse.Literal(v.db.Database), warehouse.Literal(s.Table))).Scan(&have)
	if err != nil {
		return v.db.Explain(err)
	}
	for _, c := range slices.Concat(s.own.Columns, s.arrays) {
		if want := c.Name + " " + c.Type.ClickHouse(c.Nullable); !slices.Contains(have, want) {
			return unsettled(fmt.Sprintf("ClickHouse table %s has no column %s; if it was altered by hand, run `treeline replay %s`", s.Table, want, s.Name))
		}
	}
	return nil
}

// queryStored calls scan for each row of a query on the subject's table.
func (v *verifier) queryStored(ctx context.Context, s *subject, values []string, filter string, scan func(driver.Rows) error) error {
	settings := clickhouse.Settings{"max_block_size": 8192, "max_query_size": 32 * batchBytes, "use_query_cache": 0}
	if v.rate > 0 {
		settings["max_threads"] = 1 // a query that was held to the rate would keep its parts on disk for hours
	}
	rows, err := v.db.Query(clickhouse.Context(ctx, clickhouse.WithSettings(settings)),
		fmt.Sprintf("SELECT %s FROM %s FINAL %s", strings.Join(values, ", "), v.db.Name(s.Table), filter))
	if err == nil {
		defer func() { _ = rows.Close() }()
		for err == nil && rows.Next() {
			err = scan(rows)
		}
	}
	if err == nil {
		err = rows.Err()
	}
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok && filter != "" { // its text may quote the keys
		err = fmt.Errorf("the server refused with code %d; its log has the reason", refusal.Code)
	}
	if err != nil {
		return fmt.Errorf("read ClickHouse table %s: %w", s.Table, err)
	}
	return nil
}

// scanStored visits each row's key and digest: the sum of the hashes of its own values, its path and each of its arrays.
func (v *verifier) scanStored(ctx context.Context, s *subject, visit func(k key, digest uint64)) error {
	var own []string
	for _, c := range s.own.Columns {
		own = append(own, valueSQL(c))
	}
	sum := hashSQL(append(own, column.Inexact)...)
	if s.View {
		sum += " + xxHash64(" + column.ViewPath + ")"
	}
	for i, c := range s.arrays {
		sum += fmt.Sprintf(" + %s * %d", hashSQL(valueSQL(c)), arrayWeight(i))
	}
	var k string
	var digest uint64
	into := []any{&k, &digest}
	return v.queryStored(ctx, s, []string{s.keySQL(), sum}, "", func(rows driver.Rows) error {
		err := rows.Scan(into...)
		visit(key(k), digest)
		return err
	})
}

// arrayWeight keeps two arrays that have changed places from giving the same sum.
func arrayWeight(i int) uint64 { return uint64(2*i + 1) }

// readStored returns what ClickHouse has under the keys, sorted by path.
func (v *verifier) readStored(ctx context.Context, s *subject, keys []key) (map[key][]stored, error) {
	var hashes []string
	for _, c := range s.own.Columns {
		hashes = append(hashes, hashSQL(valueSQL(c), column.Inexact+"["+warehouse.Literal(c.Name)+"]"))
	}
	for _, c := range s.arrays {
		hashes = append(hashes, hashSQL(valueSQL(c)))
	}
	path, version := "''", column.TableVersion
	if s.View {
		path, version = column.ViewPath, column.ViewVersion
	}
	found := map[key][]stored{}
	values := []string{s.keySQL(), "[" + strings.Join(hashes, ", ") + "]", path, "toUnixTimestamp64Micro(" + version + ")"}
	return found, v.queryStored(ctx, s, values, s.keyFilter(keys)+" ORDER BY 3, 4", func(rows driver.Rows) error {
		var k string
		var r stored
		err := rows.Scan(&k, &r.hashes, &r.path, &r.version)
		found[key(k)] = append(found[key(k)], r)
		return err
	})
}

// keyFilter may apply before FINAL, since a key's columns are in every sort key. It names the first again for the sake of the index.
func (s *subject) keyFilter(keys []key) string {
	columns := s.key()
	var whole, first []string
	for _, k := range keys {
		whole = append(whole, warehouse.Literal(string(k)))
		// Only text that ClickHouse is sure to read back: a wrong row may hold a time that PostgreSQL never gives.
		if t := columns[0].Type; !t.Array && (t.IsInteger() || t.Kind == column.UUID || t.Kind <= column.Bytes) {
			first = append(first, warehouse.Literal(string(t.AppendText(nil, k.fields(columns)[0]))))
		}
	}
	filter := fmt.Sprintf("%s IN (%s)", s.keySQL(), strings.Join(whole, ", "))
	if first != nil {
		filter = fmt.Sprintf("%s IN (%s) AND %s", warehouse.Quote(columns[0].Name), strings.Join(first, ", "), filter)
	}
	return "PREWHERE " + filter
}
