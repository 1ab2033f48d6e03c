package shortcut

import (
	"bytes"
	"strings"
	"testing"

	"treeline/pkg/column"
	"treeline/pkg/config"
)

// TestKeysCompareAsValuesDo takes each type's values in rising order. NULL comes last in both directions, and the id breaks ties.
func TestKeysCompareAsValuesDo(t *testing.T) {
	for kind, values := range map[column.Type][]string{
		{Kind: column.Text}:                             {"", "a", "a b", "ab", strings.Repeat("b", MaxSortText), strings.Repeat("b", MaxSortText+1), "c", "é"},
		{Kind: column.Bytes}:                            {`\x`, `\x00`, `\x0000`, `\x0001`, `\x00ff`, `\x01`, `\xff`, `\xffff`},
		{Kind: column.Bool}:                             {"f", "t"},
		{Kind: column.Int16}:                            {"-32768", "-1", "0", "255", "256", "32767"},
		{Kind: column.Int64}:                            {"-9223372036854775808", "-1", "0", "1", "9223372036854775807"},
		{Kind: column.Float32}:                          {"-Infinity", "-1.5", "0", "1e-40", "2", "Infinity", "NaN"},
		{Kind: column.Float64}:                          {"-Infinity", "-1e300", "-1e-300", "-0", "0.1", "Infinity", "NaN"},
		{Kind: column.Decimal, Precision: 9, Scale: 2}:  {"-9999999.99", "-0.01", "0", "2.56", "9999999.99"},
		{Kind: column.Decimal, Precision: 50, Scale: 1}: {"-1" + strings.Repeat("0", 45), "-0.1", "0", "1" + strings.Repeat("0", 45)},
		{Kind: column.UUID}:                             {"00000000-0000-0000-ffff-000000000000", "00000001-0000-0000-0000-000000000000", "a0000000-0000-0000-0000-000000000000"},
		{Kind: column.Date}:                             {"1900-01-01", "1969-12-31", "1970-01-01", "2200-01-01"},
		{Kind: column.Timestamp}:                        {"1969-12-31 23:59:59.999999", "1970-01-01 00:00:00", "2024-01-01 00:00:00.000001"},
		{Kind: column.Int32, Array: true}:               {"{}", "{9}", "{1,NULL}"},
	} {
		for _, descending := range []bool{false, true} {
			id := column.Type{Kind: column.Int32}
			columns := []column.Column{{ID: -1, Name: column.ViewPath, Key: 1}, {ID: 1, Name: "id", Type: id, Key: 2}, {ID: 2, Name: "v", Type: kind, Nullable: true}}
			order := BindOrder(&config.Config{Hierarchy: &config.Hierarchy{}}, config.Shortcut{Order: []config.SortColumn{{Column: "v", Descending: descending}}}, columns)
			key := func(value column.Field, tie string) []byte {
				return order.AppendKey(nil, []column.Field{field(t, column.Type{}, "1/2/"), field(t, id, tie), value})
			}
			before, end := order.Range([]byte("1/"), nil)
			first, second := "-7", "300"
			if descending {
				first, second = second, first
			}
			for i := range len(values) + 1 {
				value, text := column.Null, "NULL"
				if i < len(values) {
					if text = values[i]; descending {
						text = values[len(values)-1-i]
					}
					value = field(t, kind, text)
				}
				for _, next := range [][]byte{key(value, first), key(value, second)} {
					if bytes.Compare(before, next) >= 0 || bytes.Compare(next, end) >= 0 {
						t.Errorf("%s, descending %t: %.20s has the key %x, which is not between %x and %x", kind.ClickHouse(false), descending, text, next, before, end)
					}
					before = next
				}
			}
		}
	}
}

func field(t *testing.T, kind column.Type, text string) column.Field {
	f, fit := kind.Append(nil, []byte(text))
	if fit != column.Exact {
		t.Fatalf("%s is no %s", text, kind.ClickHouse(false))
	}
	return f
}

func TestRoot(t *testing.T) {
	for path, want := range map[string][2]string{"": {"", ""}, "1/": {"1/", ""}, "1/20/": {"1/", "1/20/"}, "1/20/3/": {"1/", "1/20/"}} {
		for i, prefixed := range []bool{false, true} {
			if got := (&Order{prefixed: prefixed}).Root([]byte(path)); string(got) != want[i] {
				t.Errorf("the root of %q, prefixed %t, is %q, want %q", path, prefixed, got, want[i])
			}
		}
	}
}
