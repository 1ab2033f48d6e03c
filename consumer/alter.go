package consumer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
)

// alterations returns the ALTER TABLE clauses that take a table with the given columns, by comment,
// to the layout. Each is a statement of its own; after a crash between two, the rest follow from the columns again.
func (l layout) alterations(existing map[string]field) []string {
	var drops, first, second, retypes, adds []string
	taken := map[string]bool{}
	for _, comment := range slices.Sorted(maps.Keys(existing)) {
		if slices.ContainsFunc(l.fields, func(f field) bool { return f.Comment == comment }) {
			taken[existing[comment].Name] = true
		} else {
			drops = append(drops, "DROP COLUMN "+warehouse.Quote(existing[comment].Name))
		}
	}
	for i, f := range l.fields {
		old, exists := existing[f.Comment]
		if !exists {
			adds = append(adds, "ADD COLUMN "+f.definition(existing)+l.position(i))
			continue
		}
		if parked := "_" + f.Comment; old.Name != f.Name && taken[f.Name] { // columns are swapping names
			if old.Name != parked {
				first = append(first, rename(old.Name, parked))
			}
			second = append(second, rename(parked, f.Name))
		} else if old.Name != f.Name {
			first = append(first, rename(old.Name, f.Name))
		}
		if old.Type != f.Type {
			retypes = append(retypes, "MODIFY COLUMN "+warehouse.Quote(f.Name)+" "+f.Type)
		}
	}
	clauses := slices.Concat(drops, first, second, retypes)
	if adds != nil {
		clauses = append(clauses, strings.Join(adds, ", ")) // together, since an array's flag depends on whether the array is new
	}
	return clauses
}

func (l layout) position(i int) string {
	if i == 0 {
		return " FIRST"
	}
	return " AFTER " + warehouse.Quote(l.fields[i-1].Name)
}

// These start the clauses that are treated apart.
const renameColumn, modifyComment, update = "RENAME COLUMN ", "MODIFY COMMENT ", "UPDATE "

func rename(from, to string) string {
	return renameColumn + warehouse.Quote(from) + " TO " + warehouse.Quote(to)
}

// needsCopy reports whether a column of the sort key changes, which ClickHouse cannot do in place.
func (l layout) needsCopy(existing map[string]field) bool {
	return slices.ContainsFunc(l.fields, func(f field) bool {
		old := existing[f.Comment]
		return f.key && (old.Name != f.Name || old.Type != f.Type)
	})
}

// inexactUpdate returns the clause that makes the names in the inexact column follow renames and drops, or "".
func (l layout) inexactUpdate(existing map[string]field) string {
	var from, to []string
	for _, comment := range slices.Sorted(maps.Keys(existing)) {
		old := warehouse.Literal(existing[comment].Name)
		i := slices.IndexFunc(l.fields, func(f field) bool { return f.Comment == comment })
		if i < 0 {
			from, to = append(from, old), append(to, "''")
		} else if l.fields[i].Name != existing[comment].Name {
			from, to = append(from, old), append(to, warehouse.Literal(l.fields[i].Name))
		}
	}
	if from == nil {
		return ""
	}
	return fmt.Sprintf(update+"%[1]s = mapFilter((_k, _v) -> _k != '', mapApply((_k, _v) -> (transform(_k, [%[2]s], [%[3]s], _k), _v), %[1]s)) WHERE hasAny(mapKeys(%[1]s), [%[2]s])",
		column.Inexact, strings.Join(from, ", "), strings.Join(to, ", "))
}
