package status

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"treeline/pkg/warehouse"
)

// readUserViews lists the materialized views on a database's tables, as far as the user may see them.
func readUserViews(ctx context.Context, db *warehouse.DB) ([]userView, error) {
	var readers []struct {
		Source   string `ch:"name"`
		Database string `ch:"d"`
		Name     string `ch:"t"`
	}
	if err := db.Select(ctx, &readers, "SELECT name, d, t FROM system.tables ARRAY JOIN dependencies_database AS d, dependencies_table AS t WHERE database = "+
		warehouse.Literal(db.Database)+" ORDER BY name, d, t"); err != nil || len(readers) == 0 {
		return nil, err
	}
	var defaultWindow string
	if err := db.QueryRow(ctx, "SELECT value FROM system.merge_tree_settings WHERE name = '"+windowSetting+"'").Scan(&defaultWindow); err != nil {
		return nil, err
	}

	var views []userView
	for _, r := range readers {
		view, err := describe(ctx, db, r.Database, r.Name)
		if err != nil {
			return nil, err
		}
		if view.Target == "" {
			continue
		}
		target, err := describe(ctx, db, view.TargetDatabase, view.Target)
		if err != nil {
			return nil, err
		}
		v := userView{
			name: display(r.Database, r.Name), table: r.Source, target: display(view.TargetDatabase, view.Target),
			forgetful: forgetful(target.Engine, defaultWindow),
		}
		types, err := resultTypes(ctx, db, view.Query)
		if refusal, refused := errors.AsType[*clickhouse.Exception](err); refused {
			v.dangling = proto.Error(refusal.Code) == proto.ErrUnknownIdentifier // otherwise it reads something that this user may not
		} else if err != nil {
			return nil, err
		}
		v.retyped = retyped(types, view.Columns, target.Columns)
		views = append(views, v)
	}
	return views, nil
}

const windowSetting = "non_replicated_deduplication_window"

// description is zero for a table that the user may not see.
type description struct {
	Engine         string            `ch:"clause"`
	Query          string            `ch:"query"`
	TargetDatabase string            `ch:"target_db"`
	Target         string            `ch:"target"`
	Columns        map[string]string `ch:"columns"`
}

func describe(ctx context.Context, db *warehouse.DB, database, table string) (d description, err error) {
	where := " WHERE database = " + warehouse.Literal(database) + " AND `table` = " + warehouse.Literal(table)
	err = db.QueryRow(ctx, `SELECT any(engine_full) AS clause, any(as_select) AS query, any(target_database) AS target_db, any(target_table) AS target,
		(SELECT groupArray((name, type)) FROM system.columns`+where+`)::Map(String, String) AS columns FROM system.tables`+where).ScanStruct(&d)
	return d, err
}

// resultTypes has ClickHouse analyse a view's query, as ClickHouse itself has formatted it, against today's tables.
func resultTypes(ctx context.Context, db *warehouse.DB, query string) (map[string]string, error) {
	var columns []struct {
		Name string `ch:"name"`
		Type string `ch:"type"`
	}
	ctx = clickhouse.Context(ctx, clickhouse.WithSettings(clickhouse.Settings{"readonly": 2, "describe_compact_output": 1}))
	err := db.Select(ctx, &columns, "DESCRIBE ("+query+")")
	types := map[string]string{}
	for _, c := range columns {
		types[c.Name] = c.Type
	}
	return types, err
}

// display names a table for people, in a form that ClickHouse also reads.
func display(database, table string) string {
	names := []string{database, table}
	for i, name := range names {
		if !plainName.MatchString(name) {
			names[i] = strconv.Quote(name)
		}
	}
	return strings.Join(names, ".")
}

var (
	plainName      = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	plainMergeTree = regexp.MustCompile(`^\w*MergeTree\b`)
	windowValue    = regexp.MustCompile(windowSetting + ` = '?(\d+)`)
)

// forgetful reports whether a table with the given engine clause remembers no deduplication tokens, although it could.
func forgetful(engine, defaultWindow string) bool {
	if !plainMergeTree.MatchString(engine) || strings.HasPrefix(engine, "Replicated") || strings.HasPrefix(engine, "Shared") {
		return false
	}
	if own := windowValue.FindStringSubmatch(engine); own != nil {
		return own[1] == "0"
	}
	return defaultWindow == "0"
}

// retyped lists the columns whose type has changed since the view was created, unless the target has followed.
func retyped(now, created, stored map[string]string) (columns []string) {
	for name, t := range now {
		if created[name] != "" && stored[name] != "" && t != created[name] && t != stored[name] {
			columns = append(columns, name)
		}
	}
	slices.Sort(columns)
	return columns
}
