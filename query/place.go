package query

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/view"
	"treeline/pkg/warehouse"
)

// place is the part of the tree that a request is about.
type place struct {
	// path ends with a slash, so that group 99 is not the start of group 997. It is "" for the whole tree.
	path string
	// namespace is set if the request gave that instead. segment is its id between slashes.
	namespace, segment string
	// moving says that its rows may be on two paths. They are then found by the segment, which is slower.
	moving bool
	// prefixed says that a path's first segment is no namespace.
	prefixed bool
}

func placeOf(r request) (place, error) {
	switch path := r.GetPath(); {
	case (path == "") == (r.GetNamespaceId() == ""):
		return place{}, invalid(`give either path or namespaceId; the path "/" stands for all rows`)
	case path == "" || path == "/":
		return place{namespace: r.GetNamespaceId()}, nil
	case path[0] == '/':
		return place{}, invalid("path starts with a slash; write it as 1/9970/")
	default:
		return place{path: strings.TrimSuffix(path, "/") + "/"}, nil
	}
}

// segments returns SQL for a row's path, with a slash before each namespace.
func (p place) segments() string {
	if p.prefixed {
		return column.ViewPath
	}
	return "concat('/', " + column.ViewPath + ")"
}

// condition is on the sort key alone, so it holds for all versions of a row or for none.
func (p place) condition(values parameters) string {
	if p.moving {
		return "position(" + p.segments() + ", " + values.one("String", p.segment) + ") > 0"
	}
	return "startsWith(" + column.ViewPath + ", " + values.one("String", p.path) + ")"
}

// child returns SQL for the segment after the place's, or for "" if there is none.
func (p place) child(values parameters) string {
	rest := "substring(" + column.ViewPath + ", " + strconv.Itoa(len(p.path)+1) + ")"
	if p.moving {
		rest = fmt.Sprintf("substring(%[1]s, position(%[1]s, %s) + %d)", p.segments(), values.one("String", p.segment), len(p.segment))
	}
	return "substringIndex(" + rest + ", '/', 1)"
}

// locate looks a namespace's path up. The paths and the view are filled independently, so either may be first to show a move.
func (s *Service) locate(ctx context.Context, name, namespace string, st *state) (place, error) {
	columns, err := columnsOf(config.PathsView, st.tables[config.PathsView])
	if err != nil {
		return place{}, err
	}
	id, values := columns[len(columns)-1], parameters{}
	text, ok := parseValue(id.Type, namespace)
	if !ok {
		return place{}, invalid("namespaceId is no %s; correct it", typeName(id.Type))
	}
	key, keyType := comparand(id.Type, "id")
	rows, err := s.read(ctx, fmt.Sprintf("SELECT [[%s], [toString(id)], [toString(toUnixTimestamp64Micro(%s) > %d)]]::Array(Array(Nullable(String))) FROM %s WHERE %s = %s",
		column.ViewPath, column.ViewVersion, st.tables[name].Mark, config.PathsView, key, values.one(typeName(keyType), text)), values)
	if err != nil {
		return place{}, err
	}
	if len(rows) == 0 {
		return place{}, refuse(connect.CodeNotFound, "there is no such namespace as of now; for one that was just created, give minAsOf")
	}
	p := place{
		path: rows[0][0].text(), namespace: namespace, segment: "/" + view.Escaper.Replace(rows[0][1].text()) + "/",
		moving: rows[0][2].text() == "1", prefixed: s.config.Hierarchy.Prefix != "",
	}
	if p.path == view.Nowhere && (p.prefixed || p.segment != "/0/") || !strings.HasSuffix("/"+p.path, p.segment) {
		return p, refuse(connect.CodeFailedPrecondition, "the namespace has no path of its own; mend its parents or its traversal ids in PostgreSQL")
	}
	return p, nil
}

// hasLeft reports whether rows of a located namespace have begun to move before its path has. Only rows newer than the paths' mark can have.
func (s *Service) hasLeft(ctx context.Context, name string, p place, st *state) (bool, error) {
	if p.namespace == "" || p.moving {
		return false, nil
	}
	values, elsewhere := parameters{}, p
	elsewhere.moving = true
	rows, err := s.read(ctx, fmt.Sprintf("SELECT []::Array(Array(Nullable(String))) FROM %s WHERE %s > fromUnixTimestamp64Micro(%d) AND %s AND NOT %s LIMIT 1 SETTINGS final = 0",
		warehouse.Quote(name), column.ViewVersion, st.tables[config.PathsView].Mark, elsewhere.condition(values), p.condition(values)), values)
	return len(rows) > 0, err
}
