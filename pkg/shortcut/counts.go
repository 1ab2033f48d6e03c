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
	// When is the place of the column that says which rows are restricted, or -1.
	When int

	view []column.Column
}

// BindCounts fits the counts to their view's columns.
func BindCounts(v config.View, columns []column.Column) *Counts {
	c := &Counts{view: columns, When: -1}
	by := c.places(v.Counts.By, func(column.Column) error { return nil })
	months := c.places(v.Counts.Month, Dated)
	var guarding []int
	if v.Visibility != nil {
		by = append(by, c.readBy(v.Name, *v.Visibility)...)
	}
	if v.Restricted != nil {
		guarding = c.readBy(v.Name, v.Restricted.Visibility)
		if when, err := view.Restricting(v, columns); err == nil { // without it the API refuses all requests
			c.When, by = when, append(by, when)
		}
	}
	for _, i := range months {
		if slices.Contains(guarding, i) { // one column cannot hold both a value and its month
			by = append(by, i)
		}
	}
	// A column has one role. The path is in every group anyway.
	c.By = distinct(by, pathPlace)
	c.Guarding = distinct(guarding, append(by, pathPlace)...)
	c.Months = distinct(months, by...)
	c.Sums = distinct(c.places(v.Counts.Sum, func(column column.Column) error { _, err := SumType(column); return err }))
	c.lay()
	return c
}

const pathPlace = 0

func (c *Counts) places(names []config.ColumnName, fits func(column.Column) error) (places []int) {
	for _, name := range names {
		if i := view.Find(c.view, name); i >= 0 && fits(c.view[i]) == nil {
			places = append(places, i)
		}
	}
	return places
}

// readBy returns the places of the columns that a rule names. The API asks ClickHouse whether it reads others.
func (c *Counts) readBy(view, rule string) (places []int) {
	names := config.RowNames(view, rule)
	for i, candidate := range c.view {
		if slices.Contains(names, candidate.Name) || slices.Contains(names, candidate.NullFlag()) {
			places = append(places, i)
		}
	}
	return places
}

// distinct sorts the places, and drops repeats and the unwanted.
func distinct(places []int, unwanted ...int) []int {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(places))), func(i int) bool { return slices.Contains(unwanted, i) })
}

func (c *Counts) lay() {
	path := c.view[pathPlace]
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
