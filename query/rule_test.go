package query

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"treeline/pkg/config"
)

func ruleOf(sql, cluster string) (*rule, error) {
	c := &config.Config{Tables: []config.Table{{Name: config.TableName{Schema: "public", Table: "a"}}, {Name: config.TableName{Schema: "public", Table: "b"}}}}
	c.ClickHouse.Cluster = cluster
	return parseRule(c, config.View{Name: "v", Visibility: &sql})
}

func TestRuleIsReadOutsideStringsAndComments(t *testing.T) {
	r, err := ruleOf("x not in ( (select 1 FROM db.`siphon_a`)) AND y GLOBAL IN (SELECT 2) AND z IN (1) AND s = 'it\\'s IN (SELECT {a:Int8} siphon_b' /* {b:Int8} */ OR { u : Array( Int64 ) } -- siphon_b", "main")
	if err != nil {
		t.Fatal(err)
	}
	if !maps.Equal(r.parameters, map[string]string{"u": "Array(Int64)"}) || !slices.Equal(r.tables, []string{"siphon_a"}) {
		t.Errorf("found the parameters %v and the tables %v", r.parameters, r.tables)
	}
	if !strings.HasPrefix(r.sql, "x GLOBAL not in") || strings.Count(r.sql, "GLOBAL") != 2 {
		t.Errorf("for a cluster it became %s", r.sql)
	}
}

func TestRulesThatAreRefused(t *testing.T) {
	for sql, why := range map[string]string{"{_0:String} = ''": "underscore", "{c:Identifier}": "choose a column", "{u:Int64} = {u:Int32}": "keep one", "# it's\nx IN siphon_c -- '": "not being replicated"} {
		if _, err := ruleOf(sql, ""); err == nil || !strings.Contains(err.Error(), why) {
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
		r, err := ruleOf("{u:"+c.kind+"}", "")
		if err == nil {
			_, err = r.bind("v", map[string]string{"u": c.value})
		}
		if (err == nil) != c.fits {
			t.Errorf("%q as %s: %v", c.value, c.kind, err)
		}
	}
}
