package query

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
	pb "treeline/schemas/treeline/v1"
)

// request is what List and Count have in common.
type request interface {
	GetView() string
	GetPath() string
	GetNamespaceId() string
	GetViewer() map[string]string
	GetFilters() []*pb.Filter
	GetMaxStaleness() *durationpb.Duration
	GetMinAsOf() *timestamppb.Timestamp
}

const (
	maxFilters = 100
	maxValues  = 10_000 // in all of a request's filters
	// maxKeys bounds orderBy and groupBy.
	maxKeys = 8
	// hasAny can use a skip index, but compares each element with each value. Past shortList a set is faster.
	shortList = 30
)

// selection is the rows that a request is about: those in its place that pass its filters and the view's rule.
// Every table is read with FINAL, and conditions apply after that, or they would match old versions.
type selection struct {
	view       string
	columns    []column.Column
	place      place
	parameters parameters
	conditions []string
}

func columnsOf(name string, table warehouse.Progress) ([]column.Column, error) {
	columns := table.Columns.List()
	if len(columns) == 0 {
		return nil, refuse(connect.CodeUnavailable, "ClickHouse table %s does not describe its columns yet; start the consumer", name)
	}
	return columns, nil
}

func selectRows(r request, table warehouse.Progress, where place, rule *rule, viewer parameters) (s *selection, err error) {
	s = &selection{view: r.GetView(), place: where, parameters: maps.Clone(viewer), conditions: []string{"true"}}
	if s.columns, err = columnsOf(s.view, table); err != nil {
		return nil, err
	}
	values := 0
	for i, f := range r.GetFilters() {
		if values += len(f.Values); i == maxFilters || values > maxValues {
			return nil, invalid("the request has more than %d filters or %d values; split it", maxFilters, maxValues)
		}
		condition, err := s.filter(f)
		if err != nil {
			return nil, err
		}
		s.conditions = append(s.conditions, condition)
	}
	if rule != nil {
		s.conditions = append(s.conditions, "(\n"+rule.sql+"\n)") // it may end with a comment
	}
	return s, nil
}

// from returns the FROM and WHERE clauses.
func (s *selection) from(join string, more ...string) string {
	place := " WHERE " + s.place.condition(s.parameters) + " AND "
	if s.place.moving {
		place = " PREWHERE " + s.place.condition(s.parameters) + " WHERE " // the index cannot narrow it
	}
	return " FROM " + warehouse.Quote(s.view) + join + place + strings.Join(slices.Concat(s.conditions, more), " AND ")
}

func (s *selection) column(name string) (column.Column, error) {
	var names []string
	for _, c := range s.columns {
		if c.Name == name {
			return c, nil
		}
		names = append(names, c.Name)
	}
	return column.Column{}, invalid("view %s has no column %q; it has %s", s.view, name, strings.Join(names, ", "))
}

// shape is what an operator applies to, and how many values it takes.
type shape struct {
	sql    string // with the column, then the values
	on     func(column.Type) bool
	values int
}

const many = -1

func isScalar(t column.Type) bool { return !t.Array }
func isArray(t column.Type) bool  { return t.Array }
func isAny(column.Type) bool      { return true }
func isText(t column.Type) bool   { return !t.Array && t.Kind <= column.Bytes }

var operators = map[pb.Op]shape{
	pb.Op_OP_IN:          {"%s IN %s", isScalar, many},
	pb.Op_OP_NOT_IN:      {"(%[1]s NOT IN %[2]s AND %[1]s IS NOT NULL)", isScalar, many},
	pb.Op_OP_LT:          {"%s < %s", isScalar, 1},
	pb.Op_OP_LTE:         {"%s <= %s", isScalar, 1},
	pb.Op_OP_GT:          {"%s > %s", isScalar, 1},
	pb.Op_OP_GTE:         {"%s >= %s", isScalar, 1},
	pb.Op_OP_IS_NULL:     {"%s", isAny, 0},
	pb.Op_OP_IS_NOT_NULL: {"NOT %s", isAny, 0},
	pb.Op_OP_CONTAINS:    {"%s LIKE %s", isText, 1},
	pb.Op_OP_ICONTAINS:   {"%s ILIKE %s", isText, 1},
	pb.Op_OP_ANY:         {"hasAny(%s, %s)", isArray, many},
	pb.Op_OP_ALL:         {"hasAll(%s, %s)", isArray, many},
	pb.Op_OP_NONE:        {"NOT hasAny(%s, %s)", isArray, many},
	pb.Op_OP_EMPTY:       {"empty(%s)", isArray, 0},
	pb.Op_OP_NOT_EMPTY:   {"notEmpty(%s)", isArray, 0},
}

func spelled(c column.Column) error {
	return invalid("%s is stored as text, which does not compare as its values do; give it a type under types, such as Decimal(38, 10), or String to compare the text", c.Name)
}

var likeEscaper = strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`)

func (s *selection) filter(f *pb.Filter) (string, error) {
	c, err := s.column(f.Column)
	if err != nil {
		return "", err
	}
	op, known := operators[f.Op]
	switch {
	case !known:
		return "", invalid("the filter on %s has no known op; give one such as OP_IN", c.Name)
	case !op.on(c.Type):
		return "", invalid("%s does not apply to %s, of type %s; choose another op", f.Op, c.Name, c.Type.ClickHouse(false))
	case op.values != 0 && f.Op != pb.Op_OP_CONTAINS && f.Op != pb.Op_OP_ICONTAINS && c.Type.Precision == column.Spelled:
		return "", spelled(c)
	case op.values != many && len(f.Values) != op.values:
		return "", invalid("%s on %s takes %d values, not %d; correct the filter", f.Op, c.Name, op.values, len(f.Values))
	}
	texts := make([]string, len(f.Values))
	for i, value := range f.Values {
		var ok bool
		if texts[i], ok = parseValue(c.Type.Element(), value); !ok {
			return "", invalid("value %d of the filter on %s is no %s; correct it", i+1, c.Name, typeName(c.Type.Element()))
		}
	}

	name := warehouse.Quote(c.Name)
	var condition string
	switch {
	case f.Op == pb.Op_OP_IS_NULL, f.Op == pb.Op_OP_IS_NOT_NULL:
		return fmt.Sprintf(op.sql, isNull(c)), nil
	case f.Op == pb.Op_OP_CONTAINS, f.Op == pb.Op_OP_ICONTAINS:
		return fmt.Sprintf(op.sql, name, s.parameters.one("String", "%"+likeEscaper.Replace(texts[0])+"%")), nil
	case op.values == 1:
		sql, t := ordinal(c.Type, name)
		return fmt.Sprintf(op.sql, sql, s.parameters.one(typeName(t), texts[0])), nil
	case !c.Type.Array:
		sql, t := comparand(c.Type, name)
		return fmt.Sprintf(op.sql, sql, s.parameters.list(t, texts)), nil
	case op.values == 0:
		condition = fmt.Sprintf(op.sql, name)
	default:
		item, t := comparand(c.Type.Element(), "_item")
		list := s.parameters.list(t, texts)
		if len(texts) > shortList && f.Op != pb.Op_OP_ALL {
			condition = fmt.Sprintf("%sarrayExists(_item -> ifNull(%s IN %s, 0), %s)", map[pb.Op]string{pb.Op_OP_NONE: "NOT "}[f.Op], item, list, name)
			break
		}
		if isFloat(c.Type) {
			name = "arrayMap(_item -> " + item + ", " + name + ")"
		}
		condition = fmt.Sprintf(op.sql, name, list)
	}
	if c.NullFlag() != "" {
		condition += " AND NOT " + isNull(c)
	}
	return condition, nil
}

// isNull returns SQL that says whether a column is NULL. An array cannot be, and has a flag instead.
func isNull(c column.Column) string {
	if c.NullFlag() != "" {
		return warehouse.Quote(c.NullFlag())
	}
	return "isNull(" + warehouse.Quote(c.Name) + ")"
}
