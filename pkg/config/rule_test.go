package config

import (
	"fmt"
	"strings"
	"testing"
)

// withRules has the tables t, grants and other, and two views of t.
func withRules(items, members string) string {
	return fmt.Sprintf(`tables: [{name: t}, {name: grants}, {name: other}, {name: tree}]
hierarchy:
  table: tree
  parent: p
  views:
    - {name: items, table: t, namespace: n, visibility: %q}
    - {name: members, table: grants, namespace: n, visibility: %q}
`, items, members)
}

func TestRuleTables(t *testing.T) {
	for rule, want := range map[string][]string{
		"x IN (SELECT x FROM siphon_grants JOIN db.`siphon_other` USING x) OR y IN siphon_grants": {"siphon_grants", "siphon_other"},
		`x IN (SELECT x FROM "db"."members" JOIN namespace_traversal_paths USING x)`:              {"members", PathsView},
		"s = 'it\\'s siphon_t' /* members */ AND {members:Int8} = 1 -- siphon_grants":             nil,
		"items.n = 1 AND items > 0 AND members.x = 1 AND x IN own":                                nil,
	} {
		equal(t, parse(t, withRules(rule, "true")).Views[1].RuleTables, want)
	}
}

func TestRuleThatReadsItsOwnViewIsRefused(t *testing.T) {
	for _, rules := range [][2]string{{"x IN (select x from db.items)", "true"}, {"x IN members", "x IN items"}} {
		if _, err := Parse([]byte(withRules(rules[0], rules[1]))); err == nil || !strings.Contains(err.Error(), "reads the view itself") {
			t.Errorf("%q: %v", rules, err)
		}
	}
}
