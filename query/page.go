package query

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
	pb "treeline/schemas/treeline/v1"
)

const defaultLimit, maxLimit = 20, 1000

// page is a List's statement. Each of its rows has the cells of the terms, then of the columns, then the inexact names and texts.
type page struct {
	sql     string
	limit   int
	columns []column.Column
	terms   []term
	cursors cursors
}

// term is one step of the order.
type term struct {
	sql        string
	kind       column.Type
	descending bool
}

func (s *selection) page(r *pb.ListRequest) (p *page, err error) {
	p = &page{limit: int(cmp.Or(r.Limit, defaultLimit)), columns: s.columns}
	if p.limit < 0 || p.limit > maxLimit {
		return nil, invalid("limit is %d; use 1 to %d, and the cursor for more", p.limit, maxLimit)
	}
	if len(r.Columns) > 0 {
		if p.columns, err = s.named(r.Columns); err != nil {
			return nil, err
		}
	}
	if p.terms, err = s.order(r.OrderBy); err != nil {
		return nil, err
	}
	p.cursors = cursorsFor(r, p.terms)
	var after []string
	if r.Cursor != "" {
		last, err := p.cursors.decode(r.Cursor)
		if err != nil {
			return nil, err
		}
		after = append(after, s.after(p.terms, last))
	}

	var order, cells []string
	for _, t := range p.terms {
		order, cells = append(order, t.sql+map[bool]string{true: " DESC"}[t.descending]+" NULLS LAST"), append(cells, cellOf(t.kind, t.sql))
	}
	for _, c := range p.columns {
		if cells = append(cells, cellOf(c.Type, warehouse.Quote(c.Name))); c.NullFlag() != "" {
			cells = append(cells, cellOf(column.Type{Kind: column.Bool}, isNull(c)))
		}
	}
	texts := column.Type{Array: true}
	cells = append(cells, cellOf(texts, "mapKeys("+column.Inexact+")"), cellOf(texts, "mapValues("+column.Inexact+")"))

	// ClickHouse finds the page's rows by the narrow columns first, and reads the others for those rows alone.
	p.sql = fmt.Sprintf("SELECT [%s]%s ORDER BY %s LIMIT %d", strings.Join(cells, ", "), s.from("", after...), strings.Join(order, ", "), p.limit+1)
	return p, nil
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
func (s *selection) order(by []*pb.Order) (terms []term, err error) {
	if len(by) > maxKeys {
		return nil, invalid("orderBy has %d columns; use at most %d", len(by), maxKeys)
	}
	descending := false
	add := func(c column.Column) {
		t := term{descending: descending}
		if t.sql, t.kind = ordinal(c.Type, warehouse.Quote(c.Name)); c.NullFlag() != "" {
			t.sql = "if(" + isNull(c) + ", NULL, " + t.sql + ")"
		}
		if !slices.ContainsFunc(terms, func(other term) bool { return other.sql == t.sql }) {
			terms = append(terms, t)
		}
	}
	for _, o := range by {
		c, err := s.column(o.Column)
		if err != nil {
			return nil, err
		}
		if c.Type.Precision == column.Spelled && !c.Type.Array {
			return nil, spelled(c)
		}
		descending = o.Descending
		add(c)
	}
	for _, c := range slices.SortedFunc(slices.Values(s.columns), func(a, b column.Column) int { return a.Key - b.Key }) {
		if c.Key > 1 && c.Type.Array { // its length would leave ties
			terms = append(terms, term{sql: "toString(" + warehouse.Quote(c.Name) + ")", descending: descending})
		} else if c.Key > 1 { // the first is the path
			add(c)
		}
	}
	return terms, nil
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
		fields, cells := map[string]*structpb.Value{}, row[len(p.terms):]
		for _, c := range p.columns {
			fields[c.Name], cells = present(c.Type, cells[0]), cells[1:]
			if c.NullFlag() != "" {
				if cells[0].text() == "true" {
					fields[c.Name] = structpb.NewNullValue()
				}
				cells = cells[1:]
			}
		}
		for i, name := range cells[0] { // PostgreSQL's own text is better than a stand-in
			if fields[*name] != nil {
				fields[*name] = present(column.Type{}, cells[1][i:i+1])
			}
		}
		response.Rows = append(response.Rows, &structpb.Struct{Fields: fields})
	}
	return response
}
