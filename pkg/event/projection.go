package event

import "treeline/pkg/column"

// Projection maps rows of one schema onto the columns of another of the same epoch.
type Projection struct {
	from, to    *Schema
	source      []int // for each column of to, its place in from, or -1
	in, out     []column.Field
	inexactKept Inexact
}

// Project matches the columns of two schemas by id.
func Project(from, to *Schema) *Projection {
	p := &Projection{from: from, to: to, out: make([]column.Field, len(to.Columns))}
	for _, c := range to.Columns {
		i := from.Index(c.ID)
		if i >= 0 && !c.Type.Holds(from.Columns[i].Type) {
			i = -1
		}
		p.source = append(p.source, i)
	}
	return p
}

// Row returns a field for each target column. The slice is reused by the next call.
func (p *Projection) Row(row []byte) ([]column.Field, error) {
	var err error
	if p.in, err = p.from.Split(p.in[:0], row); err != nil {
		return nil, err
	}
	for i, source := range p.source {
		switch {
		case source >= 0:
			p.out[i] = p.in[source]
		case len(p.to.Columns[i].Missing) > 0:
			p.out[i] = p.to.Columns[i].Missing
		default:
			p.out[i] = column.Null
		}
	}
	return p.out, nil
}

// Inexact keeps the entries of the target's columns, under their names there. The result is reused by the next call.
func (p *Projection) Inexact(m Inexact) Inexact {
	p.inexactKept = p.inexactKept[:0]
	for name, text := range m.All() {
		for i, source := range p.source {
			if source >= 0 && p.from.Columns[source].Name == string(name) {
				p.inexactKept = p.inexactKept.Add(p.to.Columns[i].Name, text)
			}
		}
	}
	return p.inexactKept
}
