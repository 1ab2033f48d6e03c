package query

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"treeline/pkg/config"
)

// rule is a view's visibility predicate. A nil rule shows every row.
type rule struct {
	sql string
	// parameters gives each one's ClickHouse type.
	parameters map[string]string
	// tables lists the replicated tables that it names. An answer is only as fresh as they are.
	tables []string
}

// inert matches strings and comments, so that what they hold is passed over.
const inert = `(?is)'(?:[^'\\]|\\.)*'|(?:--|//|#)[^\n]*|/\*.*?\*/|`

var inSubquery = regexp.MustCompile(inert + `\bGLOBAL\s+(?:NOT\s+)?IN\b|(\b(?:NOT\s+)?IN[\s(]+(?:SELECT|WITH)\b)`)

// global has a cluster work each subquery out once, over all shards. ClickHouse's setting for that fails on one with two tables.
func global(sql string) string {
	return inSubquery.ReplaceAllStringFunc(sql, func(match string) string {
		if inSubquery.FindStringSubmatch(match)[1] == "" {
			return match
		}
		return "GLOBAL " + match
	})
}

// sqlToken matches parameters and names.
var sqlToken = regexp.MustCompile(inert + `\{\s*(\w+)\s*:\s*([^{}]+?)\s*\}|"([^"]*)"|` + "`([^`]*)`" + `|(\w+)`)

// CheckRules refuses what the API would at its start.
func CheckRules(_ context.Context, c *config.Config) error {
	_, err := parseRules(c)
	return err
}

func parseRules(c *config.Config) (rules map[string]*rule, err error) {
	rules = map[string]*rule{}
	for _, v := range c.Views {
		if v.Name == config.PathsView {
			continue // no rule could guard it
		}
		if rules[v.Name], err = parseRule(c, v); err != nil {
			return nil, config.Invalid(err)
		}
	}
	return rules, nil
}

func parseRule(c *config.Config, v config.View) (*rule, error) {
	if v.Visibility == nil {
		return nil, nil
	}
	r := &rule{sql: *v.Visibility, parameters: map[string]string{}}
	if c.ClickHouse.Cluster != "" {
		r.sql = global(r.sql)
	}
	targets := c.Targets()
	for _, m := range sqlToken.FindAllStringSubmatch(r.sql, -1) {
		name, kind, word := m[1], strings.ReplaceAll(m[2], " ", ""), m[3]+m[4]+m[5]
		switch before, seen := r.parameters[name]; {
		case strings.HasPrefix(name, "_"):
			return nil, fmt.Errorf("view %s, visibility: parameter %s starts with an underscore, as Treeline's own do; rename it", v.Name, name)
		case kind == "Identifier":
			return nil, fmt.Errorf("view %s, visibility: parameter %s would let the caller choose a column or table; give it a value's type", v.Name, name)
		case seen && before != kind:
			return nil, fmt.Errorf("view %s, visibility: parameter %s has the types %s and %s; keep one", v.Name, name, before, kind)
		case name != "":
			r.parameters[name] = kind
		case slices.ContainsFunc(targets, func(t config.Target) bool { return t.Table == word }):
			r.tables = append(r.tables, word)
		case strings.HasPrefix(word, config.TablePrefix): // it would go on granting what has been revoked since
			return nil, fmt.Errorf("view %s, visibility: %s is not being replicated; add its table to tables, or take it out of the rule", v.Name, word)
		}
	}
	return r, nil
}

func (r *rule) reads() []string {
	if r == nil {
		return nil
	}
	return r.tables
}

var (
	integerType = regexp.MustCompile(`^(U?)Int(8|16|32|64)$`)
	// ClickHouse reads a parameter as a field of a tab-separated file.
	fieldEscaper = strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\x00", `\0`)
)

// bind returns the values of the rule's parameters. Only a Nullable one may be left out.
func (r *rule) bind(view string, viewer map[string]string) (parameters, error) {
	if r == nil && len(viewer) > 0 {
		return nil, invalid("view %s has no visibility rule, so a viewer would not limit its rows; leave the viewer out, or add a rule", view)
	}
	values := parameters{}
	if r == nil {
		return values, nil
	}
	names := slices.Sorted(maps.Keys(r.parameters))
	for name := range viewer {
		if r.parameters[name] == "" {
			return nil, invalid("the rule of view %s has no parameter %q; it takes %v", view, name, names)
		}
	}
	for _, name := range names {
		value, given := viewer[name]
		kind, optional := strings.CutPrefix(r.parameters[name], "Nullable(")
		switch {
		case len(viewer) == 0 || !given && !optional:
			return nil, invalid("view %s has a visibility rule, and the request lacks its viewer; give viewer the parameters %v", view, names)
		case !given:
			values[name] = `\N`
		case !fits(strings.TrimSuffix(kind, ")"), value):
			return nil, invalid("viewer.%s is no %s; correct it", name, r.parameters[name])
		case strings.HasPrefix(kind, "Array("): // a literal, with its own escapes
			values[name] = value
		default:
			values[name] = fieldEscaper.Replace(value)
		}
	}
	return values, nil
}

// fits catches what ClickHouse would take for another user's id: it wraps integers, and reads "" as 0.
func fits(kind, value string) bool {
	list, isArray := strings.CutPrefix(kind, "Array(")
	m := integerType.FindStringSubmatch(list)
	if m == nil {
		return kind != "Bool" || value == "true" || value == "false" || value == "1" || value == "0"
	}
	if isArray {
		items := strings.Trim(value, "[] ")
		return items == "" || !slices.ContainsFunc(strings.Split(items, ","), func(item string) bool { return !fits(list, strings.TrimSpace(item)) })
	}
	bits, _ := strconv.Atoi(m[2])
	_, signed := strconv.ParseInt(value, 10, bits)
	_, unsigned := strconv.ParseUint(value, 10, bits)
	return m[1] == "" && signed == nil || m[1] == "U" && unsigned == nil
}
