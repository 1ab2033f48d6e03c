package query

import (
	"context"
	"fmt"
	"strings"

	"connectrpc.com/connect"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/view"
	"treeline/pkg/warehouse"
)

// The paths and a view are filled independently, so either may be first to show a move. A request
// looks for signs of both, and then finds the namespace's rows by its id anywhere in their paths.

// needsPaths reports whether the answer depends on which namespaces there are.
func (a *attempt) needsPaths() bool {
	if count, ok := a.request.(*counting); ok && a.asked.isAll() {
		return count.GroupByChild && !a.asked.prefixed // one child may be namespace 0
	}
	return !a.asked.isAll() && !a.asked.isNowhere()
}

// locate completes the place that was asked for, and refuses one at which there is no namespace.
func (a *attempt) locate(ctx context.Context) (p place, err error) {
	switch {
	case !a.needsPaths(), a.asked.isPrefix(): // a prefix is looked for only if the answer is empty, since that takes a scan
		return a.asked, nil
	case a.asked.isAll():
		return a.locateAll(ctx)
	case a.asked.namespace != "":
		p, err = a.locateID(ctx)
	default:
		p, err = a.locatePath(ctx)
	}
	if err == nil && p.segment == zeroSegment && !p.prefixed {
		p.cutOff, err = a.cutOffRows(ctx)
	}
	return p, err
}

func (a *attempt) locateID(ctx context.Context) (place, error) {
	p, err := a.lookUp(ctx, a.asked.namespace)
	if err != nil {
		return p, err
	}
	if p.path == "" {
		return p, refuse(connect.CodeNotFound, "there is no such namespace as of now; for one that was just created, give minAsOf")
	}
	placed := strings.HasSuffix("/"+p.path, p.segment)
	if p.path == view.Nowhere {
		if placed, err = a.isRootZero(ctx, p); err != nil {
			return p, err
		}
	}
	if !placed {
		return p, refuse(connect.CodeFailedPrecondition, "the namespace has no path of its own; mend its parents or its traversal ids in PostgreSQL")
	}
	return p, nil
}

func (a *attempt) locatePath(ctx context.Context) (place, error) {
	guess, _ := a.asked.guess()
	p, err := a.lookUp(ctx, guess.namespace)
	if err != nil && connect.CodeOf(err) != connect.CodeInvalidArgument {
		return p, err
	}
	if p.path == guess.path && p.segment == guess.segment {
		return p, nil
	}
	// Traversal ids need not end with their namespace's own id.
	return a.asked, a.findPath(ctx, func(values parameters) string { return column.ViewPath + " = " + values.one("String", a.asked.path) })
}

// locateAll keeps the rows that are cut off out of the group of a root with the id 0.
func (a *attempt) locateAll(ctx context.Context) (place, error) {
	all := a.asked
	zero, err := a.lookUp(ctx, "0")
	if connect.CodeOf(err) == connect.CodeInvalidArgument {
		return all, nil // no id of this type is 0
	}
	isRoot := false
	if err == nil {
		isRoot, err = a.isRootZero(ctx, zero)
	}
	if isRoot {
		all.cutOff, err = a.cutOffRows(ctx)
	}
	return all, err
}

// lookUp returns a namespace's place, which has no path if there is no such namespace.
func (a *attempt) lookUp(ctx context.Context, namespace string) (place, error) {
	columns := a.state.tables[config.PathsView].Columns.List()
	if len(columns) == 0 {
		return place{}, undescribed(config.PathsView)
	}
	id, values := columns[len(columns)-1], parameters{}
	text, ok := parseValue(id.Type, namespace)
	if !ok {
		return place{}, invalid("namespaceId is no %s; correct it", typeName(id.Type))
	}
	key, keyType := comparand(id.Type, "id")
	rows, err := a.read(ctx, fmt.Sprintf("SELECT [[%s], [toString(id)], [toString(toUnixTimestamp64Micro(%s))]]::Array(Array(Nullable(String))) FROM %s WHERE %s = %s"+forFewRows,
		column.ViewPath, column.ViewVersion, config.PathsView, key, values.one(typeName(keyType), text)), values)
	if err != nil || len(rows) == 0 {
		return place{}, err
	}
	changed := event.Sequence(rows[0][2].integer())
	return place{
		path: rows[0][0].text(), namespace: namespace, segment: "/" + view.Escaper.Replace(rows[0][1].text()) + "/",
		changed: changed, moving: changed > a.state.passed(a.request.GetView()), prefixed: a.asked.prefixed,
	}, nil
}

// findPath fails unless some namespace's path meets the condition.
func (a *attempt) findPath(ctx context.Context, condition func(parameters) string) error {
	values := parameters{}
	rows, err := a.read(ctx, "SELECT "+noCells+" FROM "+config.PathsView+" WHERE "+condition(values)+" LIMIT 1", values)
	if err == nil && len(rows) == 0 {
		return refuse(connect.CodeNotFound, "there is no namespace at this path as of now; a path is made of ids and changes with a move, so give namespaceId, or minAsOf for one that is new")
	}
	return err
}

// amongNewest ends a statement about recent versions, of which there are mostly none.
const amongNewest = " SETTINGS final = 0, use_skip_indexes_on_data_read = 0, max_threads = 1"

// hasLeft reports whether a located namespace's rows in a view or a shortcut have begun to move before its path has.
// They are then elsewhere, and newer than what the paths have passed. A table that was rebuilt meanwhile has no trace of them here.
func (a *attempt) hasLeft(ctx context.Context, table string, p place) (bool, error) {
	if p.namespace == "" || p.moving {
		return false, nil
	}
	values, anywhere := parameters{}, p
	anywhere.moving = true
	rows, err := a.read(ctx, fmt.Sprintf("SELECT %s FROM %s WHERE %s > fromUnixTimestamp64Micro(%d) AND %s AND NOT %s LIMIT 1"+amongNewest,
		noCells, warehouse.Quote(table), column.ViewVersion, a.state.passed(config.PathsView), anywhere.condition(values), p.condition(values)), values)
	return len(rows) > 0, err
}
