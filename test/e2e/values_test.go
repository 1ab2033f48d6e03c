package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

// sample is values of one PostgreSQL type, and the ClickHouse type that they must get.
type sample struct {
	postgres, clickhouse string
	values               []string
}

// valuesScenario has each value once in the first load and once in the stream, and NULL too.
func valuesScenario(name, before, settings string, samples []sample, checks ...step) scenario {
	var columns, inserts []string
	var types []step
	for i, s := range samples {
		columns = append(columns, fmt.Sprintf("c%d %s", i, s.postgres))
		for _, v := range s.values {
			inserts = append(inserts, fmt.Sprintf("INSERT INTO t (c%d) VALUES (%s);", i, v))
		}
		types = append(types, chIs(fmt.Sprintf("SELECT type FROM system.columns WHERE database = '{name}' AND table = 'siphon_t' AND name = 'c%d'", i), s.clickhouse))
	}
	insert := strings.Join(inserts, "\n")
	return scenario{
		name: name, settings: cmp.Or(settings, justT),
		before: before + "CREATE TABLE t (id serial PRIMARY KEY, " + strings.Join(columns, ", ") + ");" + insert,
		steps:  []step{withoutReload(sql(insert)), all(types...), all(checks...)},
	}
}

const (
	text      = "Nullable(String)"
	texts     = "Array(Nullable(String))"
	timestamp = "Nullable(DateTime64(6, 'UTC'))"
	ownTypes  = `CREATE TYPE mood AS ENUM ('sad', 'a "b", c'); CREATE DOMAIN price AS numeric(8, 2); CREATE DOMAIN prices AS price[];
		CREATE TYPE pair AS (a int, b text);`
)

var exactSamples = []sample{
	{"smallint", "Nullable(Int16)", []string{"-32768", "32767"}},
	{"int DEFAULT 42", "Nullable(Int32)", []string{"-2147483648", "2147483647", "NULL"}},
	{"bigint", "Nullable(Int64)", []string{"-9223372036854775808", "9223372036854775807"}},
	{"oid", "Nullable(Int64)", []string{"4294967295"}},
	{"real", "Nullable(Float32)", []string{"'NaN'", "'Infinity'", "'-Infinity'", "'-0'", "1.1754944e-38", "0.1"}},
	{"float8", "Nullable(Float64)", []string{"'NaN'", "'Infinity'", "'-Infinity'", "'-0'", "5e-324", "0.30000000000000004"}},
	{"numeric", text, []string{"1e60", "1e-50", "1.10", "'NaN'"}},
	{"numeric(90, 4)", text, []string{"1e85"}},
	{"numeric(3, -2)", "Nullable(Decimal(5, 0))", []string{"99900", "-100"}},
	{"numeric(2, 5)", "Nullable(Decimal(5, 5))", []string{"0.00099", "-0.00001"}},
	{"numeric(18, 3)", "Nullable(Decimal(18, 3))", []string{"-999999999999999.999", "0"}},
	{"numeric(38, 10)", "Nullable(Decimal(38, 10))", []string{"-1e28 + 1e-10", "1.28"}},
	{"numeric(76, 6)", "Nullable(Decimal(76, 6))", []string{"1e70 - 1e-6", "-1e70 + 1e-6"}},
	{"boolean", "Nullable(Bool)", []string{"true", "false"}},
	{"text", text, []string{"''", `E'größe \U0001F600\n\t\\'`, "'NULL'"}},
	{"char(4)", text, []string{"'a'"}},
	{"bytea", text, []string{`'\x00ff5c27'`, "''"}},
	{"uuid", "Nullable(UUID)", []string{"'00112233-4455-6677-8899-aabbccddeeff'"}},
	{"jsonb", text, []string{`'{"k":9007199254740993}'`, "'null'"}},
	{"json", text, []string{`'{"b": 1,  "a": 2}'`}},
	{"date", "Nullable(Date32)", []string{"'1900-01-01'", "'1969-12-31'", "'2299-12-31'"}},
	{"date", "Nullable(DateTime64(0, 'UTC'))", []string{"'2020-02-29'", "'0001-01-01'", "'9999-12-31'"}},
	{"timestamp", timestamp, []string{"'0001-01-01'", "'1969-12-31 23:59:59.999999'", "'9999-12-31 23:59:59.999999'"}},
	{"timestamptz", timestamp, []string{"'2024-03-31 02:30:00.1+05:45'", "'1850-01-01 00:00+00'"}},
	{"time", text, []string{"'24:00'"}},
	{"timetz", text, []string{"'01:02:03.4+05:45'"}},
	{"interval", text, []string{"'-1 month 2 days'"}},
	{"mood", "LowCardinality(Nullable(String))", []string{"'sad'"}},
	{"price", "Nullable(Decimal(8, 2))", []string{"19.99"}},
	{"pair", text, []string{"ROW(1, 'x y')", "ROW(NULL, NULL)"}},
	{"inet", text, []string{"'10.0.0.1'"}},
	{"tstzrange", text, []string{"'[2020-01-01 00:00+02,)'"}},
	{"tsvector", text, []string{"to_tsvector('simple', 'a b')"}},
	{"box[]", text, []string{"ARRAY[box '(1,1),(0,0)', box '(2,2),(0,0)']"}},
	{"text[]", texts, []string{`ARRAY[NULL, 'NULL', '', 'k,"l', '\', '{}']`, "'{}'"}},
	{"int[][]", text, []string{"'{{1,2},{3,4}}'"}},
	{"mood[]", "Array(LowCardinality(Nullable(String)))", []string{`ARRAY['sad', 'a "b", c', NULL]::mood[]`}},
	{"prices", "Array(Nullable(Decimal(8, 2)))", []string{"'{1.5,-2}'"}},
	{"bytea[]", texts, []string{`ARRAY['\x00'::bytea]`}},
	{"timestamptz[]", "Array(" + timestamp + ")", []string{"ARRAY['2020-01-01 00:00+02'::timestamptz]"}},
	{"uuid[]", "Array(Nullable(UUID))", []string{"ARRAY[gen_random_uuid()]"}},
}

const inexactRows = "SELECT count() FROM {name}.siphon_t FINAL WHERE notEmpty(_inexact)"

// holds expects the distinct values of a column in the rows that have a stand-in for it.
func holds(column, want string) step {
	return chIs(fmt.Sprintf("SELECT arraySort(groupUniqArray(ifNull(toString(%s), 'NULL'))) FROM {name}.siphon_t FINAL WHERE mapContains(_inexact, '%[1]s')", column), want)
}

func encoded(encoding, word string) scenario {
	s := valuesScenario("encoding "+encoding, "", "", []sample{{"text", text, []string{"'" + word + "'"}}, {"text[]", texts, []string{"ARRAY['" + word + "']"}}},
		sql(`ALTER TABLE t ADD "`+word+`" text DEFAULT '`+word+`'`))
	s.database = "TEMPLATE template0 LOCALE 'C' ENCODING '" + encoding + "'"
	return s
}

func TestValues(t *testing.T) {
	runScenarios(t, []scenario{
		valuesScenario("exact", ownTypes, "", exactSamples, chIs(inexactRows, "0")),
		valuesScenario("under a role's own text forms", ownTypes+`
			ALTER ROLE {name} SET DateStyle = 'SQL, DMY'; ALTER ROLE {name} SET bytea_output = 'escape'; ALTER ROLE {name} SET TimeZone = 'Asia/Kathmandu';
			ALTER ROLE {name} SET extra_float_digits = -5; ALTER ROLE {name} SET IntervalStyle = 'iso_8601'; ALTER ROLE {name} SET client_encoding = 'LATIN1';
			ALTER ROLE {name} SET default_transaction_read_only = on; ALTER ROLE {name} SET search_path = '';`,
			"", exactSamples, chIs(inexactRows, "0")),
		valuesScenario("no equivalent", "", "", []sample{
			{"numeric(8, 2)", "Nullable(Decimal(8, 2))", []string{"'NaN'", "1"}},
			{"timestamptz", timestamp, []string{"'infinity'", "'-infinity'", "'12000-01-01'"}},
			{"date", "Nullable(Date32)", []string{"'0300-06-01 BC'", "'infinity'"}},
			{"text[]", texts, []string{"'[5:6]={x,y}'", "'{{a,b},{c,d}}'"}},
		},
			chIs(inexactRows, "16"), succeeds(waitCommand, "16 values of table public.t"),
			holds("c0", "['NULL']"), holds("c1", "['0001-01-01 00:00:00.000000','9999-12-31 23:59:59.999999']"),
			holds("c2", "['1900-01-01','2299-12-31']"), holds("c3", `['[\'x\',\'y\']','[]']`),
		),
		valuesScenario("type overrides", "", "tables: [{name: t, types: {c0: 'Decimal(20, 3)', c1: String, c2: DateTime64, c3: String, c4: Int16}}]", []sample{
			{"numeric(12, 3)", "Nullable(Decimal(20, 3))", []string{"1.125"}},
			{"numeric(8, 2)", text, []string{"'NaN'"}},
			{"date", timestamp, []string{"'1500-01-01'"}},
			{"int[]", text, []string{"'{{1},{2}}'"}},
			{"int", "Nullable(Int16)", []string{"7", "70000"}},
		}, chIs(inexactRows, "2"), holds("c4", "['NULL']")),
		{
			name: "a distant date in a key", before: "CREATE TABLE t (day date PRIMARY KEY, other date[]); INSERT INTO t VALUES ('2020-01-01', '{1950-06-01}')",
			steps: []step{withoutReload(sql("INSERT INTO t VALUES ('2021-01-01', '{0100-01-01}')"), wait, sql("INSERT INTO t VALUES ('9999-12-31')")), chIs(inexactRows, "0")},
		},
		{
			name: "no stand-in for a key or for NOT NULL", before: "CREATE TABLE t (at timestamp PRIMARY KEY, n numeric(8, 2) NOT NULL); INSERT INTO t VALUES ('2020-01-01', 1)",
			steps: []step{
				sql("INSERT INTO t VALUES ('infinity', 2), ('2021-01-01', 'NaN')"), stuck("row at=infinity is set aside: column at", "row at=2021-01-01 00:00:00 is set aside: column n"),
				chIs("SELECT count() FROM {name}.siphon_t FINAL", "1"),
				sql("UPDATE t SET at = '2022-01-01' WHERE n = 2"), stuck("column n"),
				reconfigure("tables: [{name: t, types: {n: String}}]"),
			},
		},
		encoded("LATIN1", "größe"), encoded("WIN1251", "размер"), encoded("EUC_JP", "大きさ"), encoded("SQL_ASCII", "größe"),
		{
			name: "bytes that are no text", database: "TEMPLATE template0 LOCALE 'C' ENCODING 'SQL_ASCII'",
			before: `UPDATE t SET v = convert_from('\xe9ff', 'SQL_ASCII')`,
			steps:  []step{sql(`INSERT INTO t VALUES (3, convert_from('\xe9ff', 'SQL_ASCII'))`)},
			compare: func(p *pipeline) {
				chIs("SELECT countIf(hex(v) = 'E9FF') FROM {name}.siphon_t FINAL", p.pgValue("SELECT count(*) FROM t"))(p)
			},
		},
	})
}
