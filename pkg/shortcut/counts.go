package shortcut

import (
	"slices"
	"strconv"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/view"
)

// The columns that a table of counts has beside those of its view.
const (
	// Grain is 0 for the groups that ignore time, and n for those that are also by the nth of the Months. Each row is counted once in each grain.
	Grain = "_treeline_grain"
	// GroupID tells a path's groups apart. It is a hash, so that a group's tombstone keeps no values.
	GroupID = "_treeline_group"
	Count   = "_treeline_count"
)

// SumOf names the column with the sums of a view's column.
func SumOf(c column.Column) string {
	return "_treeline_sum_" + strconv.FormatUint(uint64(uint32(c.ID)), 10)
}

// Counts is a view's rows, counted by path and by some columns. Those keep their names, so the view's rule and filters apply to the groups as they do to rows.
type Counts struct {
	Layout
	// These hold places among the view's columns. A group has the values of By, and in its grain the month of one of Months.
	By, Months, Sums []int
	// Guarding is what only the rule of restricted rows names. The other rows' groups have NULL there.
	Guarding []int
	// Exact is false if the rule reads a column of Treeline's own, which means something else in a group.
	Exact bool
	// When is the place of the column that says which rows are restricted, or -1.
	When int

	view []column.Column
}

// BindCounts fits the counts to their view's columns.
func BindCounts(v config.View, columns []column.Column) *Counts {
	c := &Counts{view: columns, When: -1, Exact: true}
	c.By = c.places(v.Counts.By, func(column.Column) error { return nil })
	if v.Visibility != nil {
		c.By = append(c.By, c.readBy(*v.Visibility)...)
	}
	c.Months = c.places(v.Counts.Month, Dated)
	c.Sums = c.places(v.Counts.Sum, func(column column.Column) error { _, err := SumType(column); return err })
	if v.Restricted != nil {
		c.When, _ = view.Restricting(v, columns) // without it the API refuses all requests
		c.Guarding = c.readBy(v.Restricted.Visibility)
		c.By = append(c.By, c.When)
	}
	for _, i := range c.Months {
		if slices.Contains(c.Guarding, i) { // one column cannot hold both a value and its month
			c.By = append(c.By, i)
		}
	}
	c.By = without(c.By, -1, 0) // the path is in every group
	c.Guarding, c.Months, c.Sums = without(c.Guarding, append(c.By, 0)...), without(c.Months, c.By...), without(c.Sums)
	c.lay()
	return c
}

func (c *Counts) places(names []config.ColumnName, fits func(column.Column) error) (places []int) {
	for _, name := range names {
		if i := view.Find(c.view, name); i >= 0 && fits(c.view[i]) == nil {
			places = append(places, i)
		}
	}
	return places
}

// readBy returns the places of the columns that a rule may read.
func (c *Counts) readBy(rule string) (places []int) {
	names := config.RowNames(rule)
	for i, candidate := range c.view {
		if slices.Contains(names, candidate.Name) || slices.Contains(names, candidate.NullFlag()) {
			places = append(places, i)
		}
	}
	for _, own := range []string{column.ViewVersion, column.Partition, column.Inexact} {
		c.Exact = c.Exact && !slices.Contains(names, own)
	}
	return places
}

// without sorts the places, and drops repeats and those that are given.
func without(places []int, unwanted ...int) []int {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(places))), func(i int) bool { return slices.Contains(unwanted, i) })
}

func (c *Counts) lay() {
	path := c.view[0]
	path.Key = 2
	c.Columns = []column.Column{
		{ID: firstOwnID, Name: Grain, Type: column.Type{Kind: column.Int16}, Key: 1},
		{ID: firstOwnID - 1, Name: GroupID, Type: column.Type{Kind: column.UUID}, Key: 3},
		path,
	}
	for role, places := range [][]int{c.By, c.Guarding, c.Months} {
		for _, i := range places {
			copied := c.view[i]
			copied.Key, copied.Missing = 0, nil
			c.Columns = append(c.Columns, copied)
			c.note(strconv.Itoa(role), copied)
		}
	}
	if c.When >= 0 {
		c.note("when", c.view[c.When])
	}
	c.Columns = append(c.Columns, column.Column{ID: firstOwnID - 2, Name: Count, Type: column.Type{Kind: column.Int64}})
	for n, i := range c.Sums {
		t, _ := SumType(c.view[i])
		c.Columns = append(c.Columns, column.Column{ID: firstOwnID - 3 - n, Name: SumOf(c.view[i]), Type: t})
		c.note("sum", c.view[i])
	}
}
