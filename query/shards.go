package query

import (
	"regexp"
	"slices"
	"strings"

	"treeline/pkg/config"
)

var (
	// setOperator matches IN with its GLOBAL, or a GLOBAL JOIN.
	setOperator = regexp.MustCompile(unquoted + `\b(?:GLOBAL\s+)?((?:NOT\s+)?IN)\b|\bGLOBAL\s+((?:\w+\s+){0,3}JOIN)\b`)
	subquery    = regexp.MustCompile(`(?i)^[\s(]+(?:SELECT|WITH)\b`)
	cteName     = regexp.MustCompile(unquoted + `(\w+)\s+AS\s*\(`)
	sqlPiece    = regexp.MustCompile(unquoted + `[()]|[\w.]+`)
)

// forShards decides where a cluster works out each of a rule's subqueries.
//
// GLOBAL does that once, before any shard has fixed its parts of the view. A revoke and a later row could both arrive in between,
// so each shard reads the pipeline's tables for itself. All else is GLOBAL, since a user's own table need not be on every shard.
func forShards(sql string, tables []string) string {
	live := slices.Clone(tables)
	for _, m := range cteName.FindAllStringSubmatch(sql, -1) {
		live = append(live, m[1]) // it may stand for one of the tables
	}
	var rewritten strings.Builder
	copied := 0
	for _, at := range setOperator.FindAllStringSubmatchIndex(sql, -1) {
		isIn, start, end := at[2] >= 0, max(at[2], at[4]), at[1]
		if start < 0 {
			continue
		}
		right := operand(sql[end:])
		switch {
		case slices.ContainsFunc(config.NamesIn(right), func(name string) bool { return slices.Contains(live, name) }):
			rewritten.WriteString(sql[copied:at[0]])
		case isIn && subquery.MatchString(right):
			rewritten.WriteString(sql[copied:at[0]] + "GLOBAL ")
		default:
			continue
		}
		copied = start
	}
	return rewritten.String() + sql[copied:]
}

// operand returns the name or the parentheses that sql starts with.
func operand(sql string) string {
	depth := 0
	for _, at := range sqlPiece.FindAllStringIndex(sql, -1) {
		switch piece := sql[at[0]:at[1]]; {
		case piece == "(":
			depth++
		case piece == ")":
			depth--
		case strings.ContainsAny(piece[:1], "-/#"), strings.HasSuffix(piece, "."), strings.HasPrefix(sql[at[1]:], "."):
			continue // a comment, or a qualifier
		}
		if depth <= 0 {
			return sql[:at[1]]
		}
	}
	return sql
}
