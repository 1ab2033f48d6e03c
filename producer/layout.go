package producer

import (
	"context"
	"slices"
	"unicode/utf8"

	"treeline/pkg/column"
	"treeline/pkg/postgres"
)

// A streamed row was written under a catalog that may have changed since, more than once.
// These functions tie it to the table as last read, and reload where the row shows that a change was missed.

func (p *producer) describe(m *message) {
	root := p.root
	p.root = nil
	if i := slices.IndexFunc(p.tables, func(t *table) bool { return t.OID == m.relation }); i >= 0 {
		t := p.tables[i]
		t.announced, t.places = true, nil
		if t.relation != nil && t.relation.Partitioned() {
			p.root = t
		}
	} else if root != nil && !p.meeting {
		root.announcedLeaves = append(root.announcedLeaves, m.relation)
	}
	p.layouts[m.relation] = m.layout // also of a table that the catalog has yet to show
}

// target returns the table whose row m changes, matched to the row's layout, or nil if the change is to be skipped.
func (p *producer) target(ctx context.Context, m *message) (*table, error) {
	t := p.byOID[m.relation]
	if t != nil && t.announced && !t.relation.Partitioned() && int32(p.xid-p.catalog.Oldest) < 0 {
		t.announced = false // the last reading is newer than the row. Every table is announced after a start, and a reading covers all
	}
	if t != nil && (t.announced || p.match(t, m) && t.hasUnknownLabel(m.new)) {
		// The row may be newer than the last reading, and the DDL behind it not visible yet.
		if _, err := p.passBarrier(ctx, 0); err != nil {
			return nil, err
		}
		if err := p.refresh(ctx); err != nil {
			return nil, err
		}
		if t = p.byOID[m.relation]; t == nil {
			return nil, nil
		}
		if slices.ContainsFunc(t.announcedLeaves, func(oid uint32) bool { return t.mayHaveLostRows(oid, p.xid) }) {
			p.cover(t, "a partition was written to before it was seen, and may have been emptied")
		}
		if p.match(t, m) && t.hasUnknownLabel(m.new) {
			p.cover(t, "an enum's label was added and renamed unseen")
		}
		t.announced, t.announcedLeaves = false, nil
	}
	if t == nil || t.Stalled() {
		return nil, nil
	}
	if !p.match(t, m) {
		p.cover(t, unmatched)
		return nil, nil
	}
	return t, nil
}

const unmatched = "a change could not be matched to its columns"

// cover makes sure that a reload of all rows begins after the present change.
func (p *producer) cover(t *table, why string) {
	if !t.reloadAhead() {
		p.reload(t, why)
	}
}

func (t *table) reloadAhead() bool {
	return t.Load.Wanted && !t.Load.Optional && t.Load.Since == 0 && len(t.Load.Leaves) == 0
}

// match sets t.places and t.labels, unless they are set, and reports whether m can be read by them.
func (p *producer) match(t *table, m *message) bool {
	layout := p.layouts[m.relation]
	if len(m.new) > 0 && len(m.new) != len(layout) || len(m.old) > 0 && len(m.old) != len(layout) || len(m.new)+len(m.old) == 0 {
		return false
	}
	if t.places == nil {
		t.places, t.labels = t.Match(layout, t.relation.Partitioned()), nil
		for i, place := range t.places {
			oid := t.Attribute(t.Schema.Columns[i].ID).Type
			if known, array := p.catalog.Labels(oid); known != nil && place >= 0 {
				t.labels = append(t.labels, labels{place, column.Type{Kind: column.Label, Array: array}, known})
			}
		}
	}
	return t.places != nil
}

// labels are those that an enum column, or an array of them, has at the last reading.
type labels struct {
	place int
	form  column.Type
	known map[string]bool
}

func (t *table) hasUnknownLabel(row []cell) bool {
	if len(row) == 0 || t.reloadAhead() {
		return false
	}
	for _, l := range t.labels {
		unknown := func(label []byte) bool { return !l.known[string(label)] && utf8.Valid(label) }
		if c := row[l.place]; c.state == isText && !l.form.Array && unknown(c.text) {
			return true
		} else if c.state == isText && l.form.Array {
			array, _ := l.form.Append(nil, c.text)
			for item := range l.form.Items(array) {
				if !item.IsNull() && unknown(item.Bytes()) {
					return true
				}
			}
		}
	}
	return false
}

// mayHaveLostRows reports whether rows that transaction xid streams from a partition may be gone without an event.
// A known partition's truncation shows as a new file. One that is new to us has nothing to compare with.
func (t *table) mayHaveLostRows(oid, xid uint32) bool {
	i := slices.IndexFunc(t.relation.Leaves, func(l postgres.Leaf) bool { return l.OID == oid })
	if i < 0 {
		return true
	}
	leaf := t.relation.Leaves[i]
	// A table's first file bears its oid. Its own transaction truncates it within that file.
	return (slices.Contains(t.NewLeaves, oid) || slices.Contains(t.Load.Leaves, oid)) && (leaf.File != oid || int32(leaf.Written-xid) >= 0)
}
