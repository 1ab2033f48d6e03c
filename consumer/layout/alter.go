package layout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
)

// changes is what takes a table to a layout, in the order in which it has to be done.
type changes struct {
	drops   []string
	renames []renaming
	// rest has the clauses that change types and add columns.
	rest []string
}

type renaming struct{ from, to string }

// changesFrom takes a table's columns by comment.
func (l Layout) changesFrom(existing map[string]Column) (c changes) {
	var later []renaming
	var adds []string
	taken := map[string]bool{}
	for _, comment := range slices.Sorted(maps.Keys(existing)) {
		if slices.ContainsFunc(l.columns, func(f Column) bool { return f.Comment == comment }) {
			taken[existing[comment].Name] = true
		} else {
			c.drops = append(c.drops, existing[comment].Name)
		}
	}
	for i, f := range l.columns {
		old, exists := existing[f.Comment]
		if !exists {
			adds = append(adds, "ADD COLUMN "+f.definition(existing)+l.position(i))
			continue
		}
		if old.Name != f.Name && taken[f.Name] { // columns are swapping names
			aside := "_" + f.Comment
			if old.Name != aside {
				c.renames = append(c.renames, renaming{old.Name, aside})
			}
			later = append(later, renaming{aside, f.Name})
		} else if old.Name != f.Name {
			c.renames = append(c.renames, renaming{old.Name, f.Name})
		}
		if old.Type != f.Type {
			c.rest = append(c.rest, "MODIFY COLUMN "+warehouse.Quote(f.Name)+" "+f.Type)
		}
	}
	c.renames = append(c.renames, later...)
	if adds != nil {
		c.rest = append(c.rest, strings.Join(adds, ", ")) // together, since an array's flag depends on whether the array is new
	}
	return c
}

// NextAlterations returns the first ALTER TABLE clauses that take a table with the given columns, by comment, to the layout.
// Each is a statement of its own. Afterwards, or after a crash between two, the rest follow from the columns again.
//
// The names in the inexact column follow one rename at a time. An update for several could not be repeated, if one took another's name.
func (l Layout) NextAlterations(existing map[string]Column) []string {
	switch c := l.changesFrom(existing); {
	case c.drops != nil:
		var dropped []renaming
		var clauses []string
		for _, name := range c.drops {
			dropped, clauses = append(dropped, renaming{from: name}), append(clauses, "DROP COLUMN "+warehouse.Quote(name))
		}
		return append([]string{updateInexact(dropped...)}, clauses...)
	case c.renames != nil:
		r := c.renames[0]
		return []string{updateInexact(r), RenameColumn + warehouse.Quote(r.from) + " TO " + warehouse.Quote(r.to)}
	default:
		return c.rest
	}
}

// NeedsRename reports whether a rename is among the changes that are due.
func (l Layout) NeedsRename(existing map[string]Column) bool {
	return l.changesFrom(existing).renames != nil
}

func (l Layout) position(i int) string {
	if i == 0 {
		return " FIRST"
	}
	return " AFTER " + warehouse.Quote(l.columns[i-1].Name)
}

// These start the clauses that are treated apart.
const RenameColumn, ModifyComment, Update = "RENAME COLUMN ", "MODIFY COMMENT ", "UPDATE "

// NeedsCopy reports whether a column of the sort key changes, which ClickHouse cannot do in place.
func (l Layout) NeedsCopy(existing map[string]Column) bool {
	return slices.ContainsFunc(l.columns, func(f Column) bool {
		old := existing[f.Comment]
		return f.key && (old.Name != f.Name || old.Type != f.Type)
	})
}

// renamedInexact returns the value of the inexact column under new names. A name of "" drops the entry.
func renamedInexact(renames []renaming) string {
	var from, to []string
	for _, r := range renames {
		from, to = append(from, warehouse.Literal(r.from)), append(to, warehouse.Literal(r.to))
	}
	return fmt.Sprintf("mapFilter((_k, _v) -> _k != '', mapApply((_k, _v) -> (transform(_k, [%s], [%s], _k), _v), %s))", strings.Join(from, ", "), strings.Join(to, ", "), column.Inexact)
}

func updateInexact(renames ...renaming) string {
	var from []string
	for _, r := range renames {
		from = append(from, warehouse.Literal(r.from))
	}
	return fmt.Sprintf(Update+"%[1]s = %[2]s WHERE hasAny(mapKeys(%[1]s), [%[3]s])", column.Inexact, renamedInexact(renames), strings.Join(from, ", "))
}
