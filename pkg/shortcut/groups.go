package shortcut

import (
	"crypto/sha256"
	"iter"
	"math/big"
	"slices"

	"github.com/google/uuid"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
)

// Share is all that the counts take from one row, as bytes to store: its path and grouped values, the ids of its columns that have stand-ins, its months, and its values to sum.
type Share []byte

// Group identifies a row of the counts: its grain, the first two parts of a Share, and the month of that grain.
type Group []byte

// Tally is a group's count and sums, or a change of them.
type Tally struct {
	Count int64
	// Sums are unscaled.
	Sums []big.Int
}

// AppendShare appends the share of a view's row.
func (c *Counts) AppendShare(dst Share, row []column.Field, inexact event.Inexact) Share {
	var buffer [256]byte
	values := append(buffer[:0], row[0]...)
	for _, i := range c.By {
		values = append(values, row[i]...)
	}
	restricted := c.When >= 0 && !row[c.When].IsNull() && row[c.When][1] != 0
	for _, i := range c.Guarding {
		if restricted {
			values = append(values, row[i]...)
		} else {
			values = append(values, avro.Null)
		}
	}
	var standIns []byte
	for name := range inexact.All() {
		for _, i := range distinct(slices.Concat(c.By, c.Months, c.Sums)) {
			if c.view[i].Name == string(name) {
				standIns = avro.AppendLong(standIns, int64(c.view[i].ID))
			}
		}
	}
	dst = avro.AppendBytes(avro.AppendBytes(dst, values), standIns)
	for _, i := range c.Months {
		dst = c.view[i].Type.AppendMonth(dst, row[i])
	}
	for _, i := range c.Sums {
		dst = append(dst, row[i]...)
	}
	return dst
}

// Groups yields the group of a share in each grain, with the share's values to sum. Both are valid until the next.
func (c *Counts) Groups(s Share) iter.Seq2[Group, []column.Field] {
	return func(yield func(Group, []column.Field) bool) {
		r := avro.NewReader(s)
		r.Bytes() // the path and the grouped values
		r.Bytes() // the stand-ins
		group := append(append(make(Group, 0, len(s)+1), 0), s[:len(s)-len(r.Rest())]...)
		var fields []column.Field
		for _, i := range slices.Concat(c.Months, c.Sums) {
			fields = append(fields, c.view[i].Type.Cut(&r))
		}
		months, summed := fields[:len(c.Months)], fields[len(c.Months):]
		if !yield(group, summed) {
			return
		}
		for n, month := range months {
			group[0] = byte(n + 1)
			if !yield(append(group, month...), summed) {
				return
			}
		}
	}
}

// NewTally returns that of no rows.
func (c *Counts) NewTally() *Tally { return &Tally{Sums: make([]big.Int, len(c.Sums))} }

// Add counts a row in, or with a sign of -1 out.
func (c *Counts) Add(t *Tally, sign int64, summed []column.Field) {
	t.Count += sign
	for n, f := range summed {
		if !f.IsNull() {
			value := c.view[c.Sums[n]].Type.Unscaled(f)
			t.Sums[n].Add(&t.Sums[n], value.Mul(value, big.NewInt(sign)))
		}
	}
}

// IsZero reports whether the tally changes nothing.
func (t *Tally) IsZero() bool {
	for i := range t.Sums {
		if t.Sums[i].Sign() != 0 {
			return false
		}
	}
	return t.Count == 0
}

// Append appends the tally as the last fields of its group's row.
func (t *Tally) Append(dst []byte) []byte {
	dst = avro.AppendLong(append(dst, avro.Present), t.Count)
	for i := range t.Sums {
		dst = column.AppendUnscaled(dst, &t.Sums[i])
	}
	return dst
}

// AddFields adds a tally in the form that Append gives it. No fields add nothing.
func (t *Tally) AddFields(fields []byte) {
	if len(fields) == 0 {
		return
	}
	r, sum := avro.NewReader(fields), column.Type{Kind: column.Decimal}
	t.Count += column.Type{Kind: column.Int64}.Cut(&r).Long()
	for i := range t.Sums {
		t.Sums[i].Add(&t.Sums[i], sum.Unscaled(sum.Cut(&r)))
	}
}

// AppendRow appends a group's row, or its tombstone if the count is 0. The row starts with its record's key, which has the given length.
// A stand-in, and a sum that has met one, is named as inexact, without a text.
func (c *Counts) AppendRow(dst []byte, g Group, t *Tally) (row []byte, keyLength int, inexact event.Inexact) {
	grain, r := int(g[0]), avro.NewReader(g[1:])
	values, standIns, month := avro.NewReader(r.Bytes()), avro.NewReader(r.Bytes()), r.Rest()
	sum := sha256.Sum256(g)
	row = avro.AppendLong(append(dst, avro.Present), int64(grain))
	row = avro.AppendBytes(append(row, avro.Present), uuid.UUID(sum[:16]).String())
	keyLength = len(row) - len(dst)
	row = append(row, c.view[0].Type.Cut(&values)...)
	if t.Count == 0 {
		return append(row, make([]byte, len(c.Columns)-3)...), keyLength, nil // a NULL is a zero byte
	}
	row = append(row, values.Rest()...)
	for n := range c.Months {
		if n+1 == grain {
			row = append(row, month...)
		} else {
			row = append(row, avro.Null)
		}
	}
	for len(standIns.Rest()) > 0 {
		id := int(standIns.Long())
		standIn := c.view[slices.IndexFunc(c.view, func(c column.Column) bool { return c.ID == id })]
		for _, own := range c.Columns {
			if own.Name == standIn.Name || own.Name == SumOf(standIn) {
				inexact = inexact.Add(own.Name, nil)
			}
		}
	}
	return t.Append(row), keyLength, inexact
}
