package query

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/shortcut"
	"treeline/pkg/warehouse"
	pb "treeline/schemas/treeline/v1"
)

const defaultLimit, maxLimit = 20, 1000

// listing is a List, and its answer.
type listing struct {
	*pb.ListRequest
	response *pb.ListResponse
}

func (l *listing) askView(ctx context.Context, a *attempt, s *selection) (bool, error) {
	p, err := s.page(l.ListRequest)
	if err != nil {
		return false, err
	}
	var order, after []string
	for _, t := range p.terms {
		if t.descending {
			order = append(order, t.sql+" DESC NULLS LAST")
		} else {
			order = append(order, t.sql+" NULLS LAST")
		}
	}
	if p.last != nil {
		after = append(after, s.after(p.terms, p.last))
	}
	// ClickHouse finds the page's rows by the narrow columns first, and reads the others for those rows alone.
	sql := fmt.Sprintf("SELECT [%s]%s ORDER BY %s LIMIT %d", p.cells(), s.from(s.view, "", after...), strings.Join(order, ", "), p.limit+1)
	if size, known := a.knownSize(s.place.path); known && size < fewRows {
		sql += forFewRows
	}
	rows, err := a.read(ctx, sql, s.parameters)
	l.response = p.response(rows)
	return len(rows) > 0, err
}

// page is a valid List. Each row of its statement has the cells of the terms, and then those of rowCells.
type page struct {
	limit   int
	columns []column.Column
	steps   []shortcut.Step
	terms   []term
	cursors cursors
	// last has the terms of the row before the page, or is nil.
	last cell
}

// term is the SQL for one step of the order.
type term struct {
	sql        string
	kind       column.Type
	descending bool
}

func (s *selection) page(r *pb.ListRequest) (p *page, err error) {
	p = &page{limit: int(cmp.Or(r.Limit, defaultLimit))}
	if p.limit < 0 || p.limit > maxLimit {
		return nil, invalid("limit is %d; use 1 to %d, and the cursor for more", p.limit, maxLimit)
	}
	if p.columns, err = s.shown(r.Columns); err != nil {
		return nil, err
	}
	if p.steps, err = s.order(r.OrderBy); err != nil {
		return nil, err
	}
	for _, step := range p.steps {
		p.terms = append(p.terms, termFor(s.columns[step.Column], step.Descending))
	}
	p.cursors = cursorsFor(r, p.terms)
	if r.Cursor != "" {
		p.last, err = p.cursors.decode(r.Cursor)
	}
	return p, err
}

func (p *page) cells() string {
	var cells []string
	for _, t := range p.terms {
		cells = append(cells, cellOf(t.kind, t.sql))
	}
	return strings.Join(append(cells, rowCells(p.columns)...), ", ")
}

// shown returns the named columns, or all if there are no names.
func (s *selection) shown(names []string) ([]column.Column, error) {
	if len(names) == 0 {
		return s.columns, nil
	}
	return s.named(names)
}

// named returns the columns with the given names, each once.
func (s *selection) named(names []string) (columns []column.Column, err error) {
	for _, name := range names {
		c, err := s.column(name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(columns, c.Equal) {
			columns = append(columns, c)
		}
	}
	return columns, nil
}

// order ends with the primary key, so that no two rows tie.
func (s *selection) order(by []*pb.Order) (steps []shortcut.Step, err error) {
	if len(by) > maxKeys {
		return nil, invalid("orderBy has %d columns; use at most %d", len(by), maxKeys)
	}
	for _, o := range by {
		c, err := s.column(o.Column)
		if err != nil {
			return nil, err
		}
		if err := shortcut.Sortable(c); err != nil {
			return nil, invalid("%w", err)
		}
		steps = append(steps, shortcut.Step{Column: s.placeOf(c.Name), Descending: o.Descending})
	}
	return shortcut.Complete(s.columns, steps), nil
}

func termFor(c column.Column, descending bool) term {
	t := term{descending: descending}
	t.sql, t.kind = ordinal(c.Type, warehouse.Quote(c.Name))
	switch {
	case c.Key > 1 && c.Type.Array: // its length would leave ties
		t.sql, t.kind = "toString("+warehouse.Quote(c.Name)+")", column.Type{}
	case c.NullFlag() != "":
		t.sql = "if(" + isNull(c) + ", NULL, " + t.sql + ")"
	}
	return t
}

// after returns the condition for the rows that follow one with the given values.
func (s *selection) after(terms []term, last cell) string {
	if len(terms) == 0 {
		return "false"
	}
	t, rest := terms[0], s.after(terms[1:], last[1:])
	if last[0] == nil {
		return fmt.Sprintf("(%s IS NULL AND %s)", t.sql, rest)
	}
	return fmt.Sprintf("(%[1]s %[2]s %[3]s OR %[1]s IS NULL OR %[1]s = %[3]s AND %[4]s)",
		t.sql, map[bool]string{false: ">", true: "<"}[t.descending], s.parameters.one(typeName(t.kind), *last[0]), rest)
}

func (p *page) response(rows [][]cell) *pb.ListResponse {
	response := &pb.ListResponse{}
	if len(rows) > p.limit {
		rows = rows[:p.limit]
		response.NextCursor = p.cursors.encode(slices.Concat(rows[p.limit-1][:len(p.terms)]...))
	}
	for _, row := range rows {
		response.Rows = append(response.Rows, presentRow(p.columns, row[len(p.terms):]))
	}
	return response
}
