package query

import (
	"maps"
	"strings"
	"testing"

	"treeline/pkg/config"
)

func ruleOf(sql string) (*rule, error) {
	return parseRule(&config.Config{}, config.View{Name: "v", Visibility: &sql, RuleTables: []string{"siphon_a"}})
}

func TestRuleIsReadOutsideStringsAndComments(t *testing.T) {
	r, err := ruleOf("x IN siphon_a AND `it's` = 'it\\'s {a:Int8} siphon_b' /* {b:Int8} */ OR { u : Array( Int64 ) } -- siphon_b")
	if err != nil {
		t.Fatal(err)
	}
	if !maps.Equal(r.parameters, map[string]string{"u": "Array(Int64)"}) {
		t.Errorf("found the parameters %v", r.parameters)
	}
}

func TestEachShardReadsThePipelinesTables(t *testing.T) {
	for sql, want := range map[string]string{
		"x not in ( (select 1 FROM own)) AND z IN (1)":                     "x GLOBAL not in ( (select 1 FROM own)) AND z IN (1)",
		"x GLOBAL IN (SELECT 1) AND y GLOBAL IN own":                       "x GLOBAL IN (SELECT 1) AND y GLOBAL IN own",
		"x GLOBAL NOT IN (SELECT ')' FROM db.`a`) OR x GLOBAL IN `db`.a":   "x NOT IN (SELECT ')' FROM db.`a`) OR x IN `db`.a",
		"x IN (SELECT 1 FROM a WHERE y IN (SELECT 2)) OR z IN (SELECT 3)":  "x IN (SELECT 1 FROM a WHERE y GLOBAL IN (SELECT 2)) OR z GLOBAL IN (SELECT 3)",
		"x IN (SELECT 1 FROM own GLOBAL LEFT JOIN a USING k)":              "x IN (SELECT 1 FROM own LEFT JOIN a USING k)",
		"x IN (WITH c AS (SELECT 1 FROM a) SELECT 1 IN (SELECT * FROM c))": "x IN (WITH c AS (SELECT 1 FROM a) SELECT 1 IN (SELECT * FROM c))",
		"s = 'IN (SELECT 1)' -- IN (SELECT 1)":                             "s = 'IN (SELECT 1)' -- IN (SELECT 1)",
	} {
		if got := forShards(sql, []string{"a"}); got != want {
			t.Errorf("%s\n got %s\nwant %s", sql, got, want)
		}
	}
}

func TestRulesThatAreRefused(t *testing.T) {
	for sql, why := range map[string]string{"{_0:String} = ''": "underscore", "{c:Identifier}": "choose a column", "{u:Int64} = {u:Int32}": "keep one", "# it's\nx IN siphon_c -- '": "not being replicated"} {
		if _, err := ruleOf(sql); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: %v", sql, err)
		}
	}
}

func TestViewerValuesThatClickHouseWouldBend(t *testing.T) {
	for _, c := range []struct {
		kind, value string
		fits        bool
	}{
		{"Int64", "7", true}, {"Int64", "", false}, {"Int64", "18446744073709551623", false}, {"UInt8", "256", false}, {"UInt8", "-1", false},
		{"Nullable(Bool)", "true", true}, {"Nullable(Bool)", "", false}, {"Nullable(Int8)", "128", false}, {"String", "", true},
		{"Array(Int32)", "[1, 2]", true}, {"Array(Int32)", "[]", true}, {"Array(Int32)", "[1, 4294967298]", false},
	} {
		r, err := ruleOf("{u:" + c.kind + "}")
		if err == nil {
			_, err = r.bind("v", map[string]string{"u": c.value})
		}
		if (err == nil) != c.fits {
			t.Errorf("%q as %s: %v", c.value, c.kind, err)
		}
	}
}
