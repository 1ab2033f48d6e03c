package query

import (
	"fmt"
	"strconv"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/structpb"

	"treeline/pkg/column"
	"treeline/pkg/view"
	"treeline/pkg/warehouse"
	pb "treeline/schemas/treeline/v1"
)

// tally is a Count's statement. Each of its rows has the group's size, its share of the total, the columns' cells, and the child's.
type tally struct {
	sql       string
	columns   []column.Column
	byChild   bool
	maxGroups int
}

// element is an alias that shadows no column, being longer than PostgreSQL's names.
var element = "element" + strings.Repeat("_", 64)

func (s *selection) tally(r *pb.CountRequest, maxGroups int) (t *tally, err error) {
	t = &tally{byChild: r.GroupByChild, maxGroups: maxGroups}
	if len(r.GroupBy) > maxKeys {
		return nil, invalid("groupBy has %d columns; use at most %d", len(r.GroupBy), maxKeys)
	}
	if t.columns, err = s.named(r.GroupBy); err != nil {
		return nil, err
	}
	var keys []string
	join, share := "", "count()"
	for _, c := range t.columns {
		key := warehouse.Quote(c.Name)
		if c.Type.Array {
			if join != "" {
				return nil, invalid("groupBy has two arrays; keep one")
			}
			// With the cast, an empty array gives NULL and not 0.
			join = fmt.Sprintf(" LEFT ARRAY JOIN arrayDistinct(%[1]s)::%[3]s AS %[2]s, arrayEnumerate(arrayDistinct(%[1]s)) AS %[2]s_place", key, element, c.Type.ClickHouse(false))
			key, share = element, "countIf("+element+"_place <= 1)"
		}
		if isFloat(c.Type) {
			key = fmt.Sprintf("if(%[1]s = 0, abs(%[1]s), %[1]s)", key) // -0 is 0
		}
		keys = append(keys, key)
	}
	if t.byChild {
		keys = append(keys, s.place.child(s.parameters))
	}

	var cells []string
	for _, sql := range append([]string{"count()", share}, keys...) {
		cells = append(cells, cellOf(column.Type{}, "("+sql+")"))
	}
	t.sql = "SELECT [" + strings.Join(cells, ", ") + "]" + s.from(join)
	if keys != nil {
		t.sql += fmt.Sprintf(" GROUP BY %[1]s ORDER BY count() DESC, %[1]s LIMIT %d", strings.Join(keys, ", "), maxGroups+1)
	}
	return t, nil
}

func (t *tally) response(rows [][]cell) (*pb.CountResponse, error) {
	if len(rows) > t.maxGroups {
		return nil, refuse(connect.CodeResourceExhausted, "the count has more than %d groups; group by less, add a filter, or raise api.max_groups", t.maxGroups)
	}
	response := &pb.CountResponse{}
	for _, row := range rows {
		size, _ := strconv.ParseInt(row[0].text(), 10, 64)
		share, _ := strconv.ParseInt(row[1].text(), 10, 64)
		if response.Count += share; len(row) == 2 {
			continue
		}
		g := &pb.Group{Count: size, Key: &structpb.Struct{Fields: map[string]*structpb.Value{}}}
		for i, c := range t.columns {
			g.Key.Fields[c.Name] = present(c.Type.Element(), row[2+i])
		}
		if child := row[len(row)-1].text(); t.byChild && child != "" {
			g.ChildNamespaceId = new(strings.ToValidUTF8(view.Unescaper.Replace(child), "\uFFFD"))
		}
		response.Groups = append(response.Groups, g)
	}
	return response, nil
}
