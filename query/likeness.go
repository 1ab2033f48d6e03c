package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
)

// The pipeline gives a shortcut the view's rows. But a user may hide or expire rows in ClickHouse, or write
// a rule that reads what the shortcut lacks. So ClickHouse is asked about both, as often as about what a rule reads.

// isLike reports whether a shortcut answers as its view does.
func (a *attempt) isLike(ctx context.Context, r *route) bool {
	key := r.table + a.state.tables[a.request.GetView()].Identity
	if like, known := a.likeness.get(key); known {
		return like
	}
	like, _, _ := a.comparing.Do(key, func() (any, error) {
		err := a.compare(ctx, r)
		if ctx.Err() != nil {
			return false, nil
		}
		a.likeness.put(key, err == nil)
		if _, warned := a.warned.get(r.table); err != nil && !warned {
			a.warned.put(r.table, struct{}{})
			a.log.Warn("not using a shortcut; its view answers, more slowly", "table", r.table, "error", err)
		}
		return err == nil, nil
	})
	return like == true
}

func (a *attempt) compare(ctx context.Context, r *route) error {
	shards, err := a.db.Shards(ctx)
	if err != nil {
		return err
	}
	view := a.request.GetView()
	for _, shard := range shards {
		err = errors.Join(err, checkUnfiltered(ctx, shard.DB, view), checkLasting(ctx, shard.DB, view), checkLasting(ctx, shard.DB, r.table))
	}
	if a.config.ClickHouse.Cluster != "" {
		err = errors.Join(err, checkUnfiltered(ctx, a.db, view))
	}
	if err != nil || a.rule == nil {
		return err
	}
	for i, part := range a.rule.parts {
		held := r.columns
		if a.rule.settings.Restricted != nil && i == len(a.rule.parts)-1 {
			held = slices.Concat(held, r.guarding)
		}
		if err := a.checkHeld(ctx, part, held); err != nil {
			return err
		}
	}
	return nil
}

// checkUnfiltered looks for a row policy in the plan of a query, which takes no further grant. The plan for an empty table shows none.
func checkUnfiltered(ctx context.Context, db *warehouse.DB, table string) error {
	var plan []explained
	if err := db.Select(ctx, &plan, "EXPLAIN actions = 1 SELECT "+column.ViewPath+" FROM "+db.Name(table)+" SETTINGS final = 0"); err != nil {
		return err
	}
	for _, line := range plan {
		step := strings.ToLower(strings.ReplaceAll(line.Text, db.Database+"."+table, ""))
		if strings.Contains(step, "filter") || strings.Contains(step, "readnothing") {
			return fmt.Errorf("%s is empty, or has a row policy", table)
		}
	}
	return nil
}

func checkLasting(ctx context.Context, db *warehouse.DB, table string) error {
	var expiring uint64
	err := db.QueryRow(ctx, fmt.Sprintf("SELECT count() FROM system.tables WHERE database = %s AND name = %s AND position(create_table_query, ' TTL ') > 0",
		warehouse.Literal(db.Database), warehouse.Literal(table))).Scan(&expiring)
	if err == nil && expiring > 0 {
		return fmt.Errorf("%s has a TTL", table)
	}
	return err
}

// checkHeld fails if a part of the rule reads others of the view's columns than those given.
func (a *attempt) checkHeld(ctx context.Context, part string, held []column.Column) error {
	var all reads
	if err := asAnyViewer(part, func(sql string) (err error) {
		all, err = a.analyze(ctx, a.rule.view, sql, nil)
		return err
	}); err != nil {
		return err
	}
	for _, name := range all.columns {
		isHeld := func(c column.Column) bool {
			return name == c.Name || name == c.NullFlag() || name == c.Name+".null" || name == c.Name+".size0"
		}
		if name != column.ViewDeleted && !slices.ContainsFunc(held, isHeld) {
			return fmt.Errorf("the rule reads %s, which the shortcut does not keep; for counts, name one of the source's columns in counts.by", name)
		}
	}
	return nil
}
