package config

import (
	"regexp"
	"slices"
	"strings"
)

// Inert matches SQL's strings and comments. It starts a pattern that is to pass over what they hold.
const Inert = `(?is)'(?:[^'\\]|\\.)*'|(?:--|//|#)[^\n]*|/\*.*?\*/|`

// sqlName passes over parameters too. It matches a name, and the dot that makes it a qualifier.
var sqlName = regexp.MustCompile(Inert + `\{[^{}]*\}|(?:"([^"]*)"|` + "`([^`]*)`" + `|(\w+))(\s*\.)?`)

// NamesIn lists the names in SQL, keywords too, without their qualifiers.
func NamesIn(sql string) (names []string) {
	for _, m := range sqlName.FindAllStringSubmatch(sql, -1) {
		if name := m[1] + m[2] + m[3]; name != "" && m[4] == "" {
			names = append(names, name)
		}
	}
	return names
}

// ruleTables finds the pipeline's tables in a view's rule. Any name of one counts, since too many only make the view wait
// longer. The view's own may be a column's too, and counts only where a table's is due.
func ruleTables(v View, targets []Target) (tables []string) {
	if v.Visibility == nil {
		return nil
	}
	previous := ""
	for _, name := range NamesIn(*v.Visibility) {
		known := slices.ContainsFunc(targets, func(t Target) bool { return t.Table == name })
		tableDue := strings.EqualFold(previous, "FROM") || strings.EqualFold(previous, "JOIN")
		if known && (name != v.Name || tableDue) && !slices.Contains(tables, name) {
			tables = append(tables, name)
		}
		previous = name
	}
	return tables
}

// resolveRules refuses rules that read their own view, however indirectly. A view's rows wait for its rule's tables.
func (c *Config) resolveRules(f *faults) {
	targets := c.Targets()
	for i, v := range c.Views {
		c.Views[i].RuleTables = ruleTables(v, targets)
	}
	for _, v := range c.Views {
		reached := slices.Clone(v.RuleTables)
		for range c.Views {
			for _, other := range c.Views {
				if slices.Contains(reached, other.Name) {
					reached = append(reached, other.RuleTables...)
				}
			}
			slices.Sort(reached)
			reached = slices.Compact(reached)
		}
		f.unless(!slices.Contains(reached, v.Name),
			"view %s, visibility: the rule reads the view itself, or another whose rule does, so a row could arrive before the revoke that hides it; read the %s table that the view is made from",
			v.Name, TablePrefix)
	}
}
