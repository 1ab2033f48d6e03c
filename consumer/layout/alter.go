package layout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
)

// Alterations returns the ALTER TABLE clauses that take a table with the given columns, by comment,
// to the layout. Each is a statement of its own; after a crash between two, the rest follow from the columns again.
func (l Layout) Alterations(existing map[string]Column) []string {
	var drops, first, second, retypes, adds []string
	taken := map[string]bool{}
	for _, comment := range slices.Sorted(maps.Keys(existing)) {
		if slices.ContainsFunc(l.columns, func(f Column) bool { return f.Comment == comment }) {
			taken[existing[comment].Name] = true
		} else {
			drops = append(drops, "DROP COLUMN "+warehouse.Quote(existing[comment].Name))
		}
	}
	for i, f := range l.columns {
		old, exists := existing[f.Comment]
		if !exists {
			adds = append(adds, "ADD COLUMN "+f.definition(existing)+l.position(i))
			continue
		}
		if old.Name != f.Name && taken[f.Name] { // columns are swapping names
			parked := "_" + f.Comment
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

func (l Layout) position(i int) string {
	if i == 0 {
		return " FIRST"
	}
	return " AFTER " + warehouse.Quote(l.columns[i-1].Name)
}

// These start the clauses that are treated apart.
const RenameColumn, ModifyComment, Update = "RENAME COLUMN ", "MODIFY COMMENT ", "UPDATE "

func rename(from, to string) string {
	return RenameColumn + warehouse.Quote(from) + " TO " + warehouse.Quote(to)
}

// NeedsCopy reports whether a column of the sort key changes, which ClickHouse cannot do in place.
func (l Layout) NeedsCopy(existing map[string]Column) bool {
	return slices.ContainsFunc(l.columns, func(f Column) bool {
		old := existing[f.Comment]
		return f.key && (old.Name != f.Name || old.Type != f.Type)
	})
}

// InexactUpdate returns the clause that makes the names in the inexact column follow renames and drops, or "".
func (l Layout) InexactUpdate(existing map[string]Column) string {
	var from, to []string
	for _, comment := range slices.Sorted(maps.Keys(existing)) {
		old := warehouse.Literal(existing[comment].Name)
		i := slices.IndexFunc(l.columns, func(f Column) bool { return f.Comment == comment })
		if i < 0 {
			from, to = append(from, old), append(to, "''")
		} else if l.columns[i].Name != existing[comment].Name {
			from, to = append(from, old), append(to, warehouse.Literal(l.columns[i].Name))
		}
	}
	if from == nil {
		return ""
	}
	return fmt.Sprintf(Update+"%[1]s = mapFilter((_k, _v) -> _k != '', mapApply((_k, _v) -> (transform(_k, [%[2]s], [%[3]s], _k), _v), %[1]s)) WHERE hasAny(mapKeys(%[1]s), [%[2]s])",
		column.Inexact, strings.Join(from, ", "), strings.Join(to, ", "))
}
