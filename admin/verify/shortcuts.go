package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/shortcut"
	"treeline/pkg/warehouse"
)

// A shortcut is compared with its view, within ClickHouse. Each side adds up a digest for each path.
// A change that is on its way leaves a balance that is gone or different after the next mark. A fault leaves one that stays.

// maxLooks is how often a path whose balance keeps changing is looked at.
const maxLooks = 8

func (v *verifier) compareWithView(ctx context.Context, t config.Target) *result {
	r := &result{Target: t}
	targets := []config.Target{t, v.Config.Targets()[slices.IndexFunc(v.Config.Targets(), func(view config.Target) bool { return view.Name == t.Of })]}
	var last map[string]uint64
	steady := map[string]int{}
	for look := range maxLooks {
		now, err := v.readBalances(ctx, r, slices.Collect(maps.Keys(last)))
		if _, passing := errors.AsType[unsettled](err); err != nil && (!passing || look == maxLooks-1) {
			r.err = err
			return r
		}
		for path, balance := range now {
			if steady[path]++; balance != last[path] {
				steady[path] = 1
			}
			if steady[path] == doubtfulRounds {
				r.note(difference{name: "path " + strconv.Quote(path), kind: unlikeView})
				delete(now, path)
			}
		}
		if err == nil {
			if last = now; len(last) == 0 {
				return r
			}
		}
		if r.err = v.await(ctx, targets...); r.err != nil {
			return r
		}
	}
	r.changing = len(last)
	return r
}

// readBalances returns the paths, of those given or else of all, whose digests differ.
func (v *verifier) readBalances(ctx context.Context, r *result, paths []string) (map[string]uint64, error) {
	tables, err := v.db.ReadProgress(ctx)
	if err != nil {
		return nil, err
	}
	view, own := tables[r.Of], tables[r.Table]
	if view.Mark == 0 || own.Mark == 0 || view.Columns == "" {
		return nil, unsettled(fmt.Sprintf("ClickHouse table %s, or its view, has not been filled yet", r.Table))
	}
	layout, inView, inShortcut := digestsSQL(v.Config, v.Config.Shortcut(r.Name), view.Columns.List())
	if own.Basis != layout.Basis(view.Epoch) || own.Columns != warehouse.Describe(layout.Columns) {
		return nil, unsettled(fmt.Sprintf("ClickHouse table %s has not taken up its view's columns and this configuration; the enricher has to run, with this configuration", r.Table))
	}

	filter := "true"
	if len(paths) > 0 {
		for i, path := range paths {
			paths[i] = warehouse.Literal(path)
		}
		filter = column.ViewPath + " IN [" + strings.Join(paths, ", ") + "]"
	}
	var found []struct {
		Path    string `ch:"_path_text"`
		Balance uint64 `ch:"_balance"`
	}
	ctx = clickhouse.Context(ctx, clickhouse.WithSettings(v.readSettings()))
	err = v.db.Select(ctx, &found, fmt.Sprintf(`SELECT %[1]s AS _path_text, sum(_digest) AS _balance FROM (
		SELECT %[1]s, toUInt64(%[2]s) AS _digest FROM %[3]s FINAL WHERE %[6]s UNION ALL SELECT %[1]s, toUInt64(toUInt64(%[4]s) * %[7]d) AS _digest FROM %[5]s FINAL WHERE %[6]s)
		GROUP BY %[1]s HAVING _balance != 0 LIMIT %[8]d`,
		column.ViewPath, inView, v.db.Name(r.Of), inShortcut, v.db.Name(r.Table), filter, uint64(math.MaxUint64), maxDifferences))
	if err == nil && len(paths) == 0 {
		var rows uint64
		err = v.db.QueryRow(ctx, "SELECT count() FROM "+v.db.Name(r.Of)+" FINAL").Scan(&rows)
		r.rows = int(rows)
	}
	if code := warehouse.Code(err); code != 0 { // its text may quote the paths
		return nil, unsettled(fmt.Sprintf("ClickHouse refused to compare table %s with its view (%s); if either was altered by hand, run `treeline replay %s`", r.Table, code, r.Of))
	}
	balances := map[string]uint64{}
	for _, f := range found {
		balances[f.Path] = f.Balance
	}
	return balances, err
}

// digestsSQL returns what a row of the view, and one of the shortcut, add to their path's digest.
func digestsSQL(c *config.Config, s config.Shortcut, columns []column.Column) (layout shortcut.Layout, inView, inShortcut string) {
	if s.Order != nil {
		terms := []string{"xxHash64(" + binarySQL(column.Inexact) + ")"}
		for i, c := range columns {
			terms = append(terms, fmt.Sprintf("%s * %d", valueHashSQL(c), weight(i)))
		}
		digest := "intHash64(" + sumSQL(terms) + ")"
		return shortcut.BindOrder(c, s, columns).Layout, digest, digest
	}

	counts := shortcut.BindCounts(s.View, columns)
	group := []string{"toUInt64(0)"}
	for _, i := range counts.By {
		group = append(group, fmt.Sprintf("%s * %d", valueHashSQL(columns[i]), weight(i)))
	}
	for _, i := range counts.Guarding {
		if counts.When >= 0 {
			group = append(group, fmt.Sprintf("if(ifNull(%s, false), %s, 0) * %d", warehouse.Quote(columns[counts.When].Name), valueHashSQL(columns[i]), weight(i)))
		}
	}
	months := []string{"0"}
	for _, i := range counts.Months {
		months = append(months, "ifNull(toYYYYMM("+warehouse.Quote(columns[i].Name)+"), 0)")
	}
	var allGrains, ownGrain []string
	for grain, month := range months {
		hash := fmt.Sprintf("intHash64(%s + (%s * %d + %d + 1) * %d)", sumSQL(group), month, len(months), grain, weight(len(columns)))
		allGrains, ownGrain = append(allGrains, hash), append(ownGrain, fmt.Sprintf("(%s = %d) * %s", shortcut.Grain, grain, hash))
	}
	// Sums wrap alike on both sides, so their low bits do.
	ofRow, ofGroup := []string{"toUInt64(1)"}, []string{"toUInt64(" + shortcut.Count + ")"}
	for _, i := range counts.Sums {
		t, _ := shortcut.SumType(columns[i])
		ofRow = append(ofRow, fmt.Sprintf("reinterpretAsUInt64(ifNull(%s, 0)::%s) * %d", warehouse.Quote(columns[i].Name), t.ClickHouse(false), weight(i)))
		ofGroup = append(ofGroup, fmt.Sprintf("reinterpretAsUInt64(%s) * %d", shortcut.SumOf(columns[i]), weight(i)))
	}
	return counts.Layout, sumSQL(allGrains) + " * " + sumSQL(ofRow), sumSQL(ownGrain) + " * " + sumSQL(ofGroup)
}
