package shortcut

import (
	"bytes"
	"fmt"
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/view"
)

// SortKey is the column by which an order's table is sorted. Its bytes compare as the API sorts: a row's root, and then each step's value.
// ClickHouse stops early under FINAL only when it reads forwards, so a descending value has its bits inverted.
const SortKey = "_treeline_sort"

// MaxSortText is how much of a text outside the primary key goes into a sort key. Longer texts that start alike are in no order among themselves.
const MaxSortText = 256

// Order is a copy of a view's rows, in the order of a page.
type Order struct {
	Layout
	// Steps ends with the primary key.
	Steps    []Step
	view     []column.Column
	prefixed bool
}

// Step is a view's column, by its place, and a direction.
type Step struct {
	Column     int
	Descending bool
}

// BindOrder fits an order to its view's columns.
func BindOrder(c *config.Config, s config.Shortcut, columns []column.Column) *Order {
	o := &Order{view: columns, prefixed: c.Hierarchy.Prefix != ""}
	var named []Step
	for _, step := range s.Order {
		if i := view.Find(columns, step.Column); i >= 0 {
			named = append(named, Step{i, step.Descending})
		}
	}
	o.Steps, o.recipe = Complete(columns, named), fmt.Sprint(o.prefixed)
	for _, step := range o.Steps {
		o.note(fmt.Sprint(step.Descending), columns[step.Column])
	}
	o.Columns = []column.Column{{ID: firstOwnID, Name: SortKey, Type: column.Type{Kind: column.Bytes}, Key: 1}}
	for _, copied := range columns {
		copied.Key = 0
		o.Columns = append(o.Columns, copied)
	}
	return o
}

// Complete drops the steps that repeat a column, and adds the primary key in the last step's direction, so that no two rows tie.
func Complete(columns []column.Column, named []Step) (steps []Step) {
	all := slices.Clone(named)
	descending := len(named) > 0 && named[len(named)-1].Descending
	for place := 2; ; place++ { // the first is the path's
		i := slices.IndexFunc(columns, func(c column.Column) bool { return c.Key == place })
		if i < 0 {
			break
		}
		all = append(all, Step{i, descending})
	}
	for _, step := range all {
		if !slices.ContainsFunc(steps, func(s Step) bool { return s.Column == step.Column }) {
			steps = append(steps, step)
		}
	}
	return steps
}

// Sorts reports whether the order is that of a page with these steps.
func (o *Order) Sorts(steps []Step) bool {
	return slices.Equal(o.Steps, steps) && !hasArrayKey(o.view)
}

func hasArrayKey(columns []column.Column) bool {
	return slices.ContainsFunc(columns, func(c column.Column) bool { return c.Key > 0 && c.Type.Array })
}

// Root returns the start of a path, up to its topmost namespace. It is nil if the path is empty or has only a prefix.
func (o *Order) Root(path []byte) []byte {
	end := bytes.IndexByte(path, '/') + 1
	next := bytes.IndexByte(path[end:], '/') + 1
	switch {
	case end == 0, o.prefixed && next == 0:
		return nil
	case o.prefixed:
		return path[:end+next]
	}
	return path[:end]
}

// AppendKey appends the sort key of a view's row.
func (o *Order) AppendKey(dst []byte, row []column.Field) []byte {
	dst = append(append(dst, o.Root(row[0].Bytes())...), 0)
	for _, step := range o.Steps {
		c := &o.view[step.Column]
		t, f := c.Type, row[step.Column]
		if c.Key > 0 && t.Array { // its length would leave ties
			t, f = column.Type{Kind: column.Bytes}, avro.AppendBytes([]byte{avro.Present}, []byte(f))
		}
		t, f = t.Ordinal(f)
		dst = o.appendValue(dst, step, t, f)
	}
	return dst
}

// Range returns the sort keys between which lie the rows of a path's root. With the ordinals of a row, it starts after that row.
func (o *Order) Range(path []byte, after []column.Field) (above, below []byte) {
	root := o.Root(path)
	above, below = append(slices.Clone(root), 0), append(slices.Clone(root), 1)
	for i, f := range after {
		t, _ := o.view[o.Steps[i].Column].Type.Ordinal(column.Null)
		above = o.appendValue(above, o.Steps[i], t, f)
	}
	return above, below
}

// Whole reports whether the sort key holds all of a step's text.
func (o *Order) Whole(step Step, length int) bool {
	return length <= MaxSortText || o.view[step.Column].Key > 0
}

// appendValue takes an ordinal. No value's bytes are the start of another's, and NULL comes last both ways.
func (o *Order) appendValue(dst []byte, step Step, t column.Type, f column.Field) []byte {
	if f.IsNull() {
		return append(dst, 2)
	}
	dst = append(dst, 1)
	start := len(dst)
	if t.Kind.IsString() {
		text, end := f.Bytes(), byte(1)
		if !o.Whole(step, len(text)) {
			text, end = text[:MaxSortText], 2
		}
		dst = append(append(dst, bytes.ReplaceAll(text, []byte{0}, []byte{0, 0xff})...), 0, end)
	} else {
		dst = t.AppendBinary(dst, f, false)
		slices.Reverse(dst[start:])
		dst[start] ^= 0x80 // the sign
	}
	if step.Descending {
		for i := start; i < len(dst); i++ {
			dst[i] = ^dst[i]
		}
	}
	return dst
}
