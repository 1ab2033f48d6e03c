package query

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/warehouse"
	pb "treeline/schemas/treeline/v1"
)

// rowCells returns the SQL for the columns, then for the inexact names and texts.
func rowCells(columns []column.Column) (cells []string) {
	for _, c := range columns {
		if cells = append(cells, cellOf(c.Type, warehouse.Quote(c.Name))); c.NullFlag() != "" {
			cells = append(cells, cellOf(column.Type{Kind: column.Bool}, isNull(c)))
		}
	}
	texts := column.Type{Array: true}
	return append(cells, cellOf(texts, "mapKeys("+column.Inexact+")"), cellOf(texts, "mapValues("+column.Inexact+")"))
}

// presentRow takes the cells of rowCells.
func presentRow(columns []column.Column, cells []cell) *structpb.Struct {
	fields := map[string]*structpb.Value{}
	for _, c := range columns {
		if fields[c.Name], cells = present(c.Type, cells[0]), cells[1:]; c.NullFlag() != "" {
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
	return &structpb.Struct{Fields: fields}
}

// getting is a Get, and its answer. It is about the whole tree.
type getting struct {
	*pb.GetRequest
	row *structpb.Struct
}

func (g *getting) GetPath() string          { return "/" }
func (g *getting) GetNamespaceId() string   { return "" } //nolint:revive,staticcheck // as the other requests spell it
func (g *getting) GetFilters() []*pb.Filter { return nil }

func (g *getting) route(context.Context, *attempt, *selection, config.Shortcut) (*route, error) {
	return nil, nil
}

// askView first finds all the paths that the row has been under, by the view's projection. It does so in the same statement, so no move can come between.
func (g *getting) askView(ctx context.Context, a *attempt, s *selection) (bool, error) {
	columns, err := s.shown(g.Columns)
	if err != nil {
		return false, err
	}
	key, err := s.hasKey(g.Key)
	if err != nil {
		return false, err
	}
	paths := fmt.Sprintf("%[1]s IN (SELECT %[1]s FROM %s WHERE %s SETTINGS final = 0)", column.ViewPath, warehouse.Quote(s.view), key)
	// The key is the same in all versions of a row, so it may apply before FINAL.
	from := s.from(s.view, " PREWHERE "+key, paths)
	rows, err := a.read(ctx, "SELECT ["+strings.Join(rowCells(columns), ", ")+"]"+from+" LIMIT 1"+forFewRows, s.parameters)
	if g.row = nil; len(rows) > 0 {
		g.row = presentRow(columns, rows[0])
	}
	return g.row != nil, err
}

// hasKey returns the condition for the row with a primary key.
func (s *selection) hasKey(key map[string]string) (string, error) {
	var names, conditions []string
	for _, c := range s.columns {
		if c.Key < 2 { // the first is the path
			continue
		}
		names = append(names, c.Name)
		value, given := key[c.Name]
		if !given {
			continue
		}
		if c.Type.Array {
			return "", invalid("column %s of the key is an array; use List, with OP_ALL", c.Name)
		}
		text, ok := parseValue(c.Type, value)
		if !ok {
			return "", invalid("key.%s is no %s; correct it", c.Name, typeName(c.Type))
		}
		sql, t := comparand(c.Type, warehouse.Quote(c.Name))
		conditions = append(conditions, sql+" = "+s.parameters.one(typeName(t), text))
	}
	if len(conditions) != len(names) || len(key) != len(names) {
		return "", invalid("the key of view %s has the columns %s; give key those, and no others", s.view, strings.Join(names, ", "))
	}
	return strings.Join(conditions, " AND "), nil
}
