package query

import (
	"context"
	"errors"
	"time"

	"treeline/pkg/event"
	"treeline/pkg/shortcut"
	"treeline/pkg/warehouse"
)

// A shortcut answers only what the view would, and only while it keeps up with the view. In every doubt, the view answers.

// route is the way to an answer through a shortcut.
type route struct {
	layout shortcut.Layout
	// ask reports whether it has found a row, or fails with errDetour.
	ask func(context.Context) (found bool, err error)
}

// errDetour sends a request to the view.
var errDetour = errors.New("no shortcut has the answer")

const (
	// maxShortcutLag is how far a shortcut's mark may be behind its view's: two marks, and some.
	maxShortcutLag = 2500 * time.Millisecond
	// shortcutPatience is how long a request waits for a shortcut to meet a demand that the view has met.
	shortcutPatience = 200 * time.Millisecond
)

func (a *attempt) askShortcuts(ctx context.Context, where place) (found bool, err error) {
	if where.moving || where.cutOff != "" {
		return false, errDetour
	}
	for _, s := range a.config.Shortcuts {
		if s.View.Name != a.request.GetView() || !a.keepsUp(s.Name) {
			continue
		}
		sel, err := a.selectRows(where)
		if err != nil {
			return false, err
		}
		r, err := a.request.route(ctx, a, sel, s)
		if err != nil {
			return false, err
		}
		if r != nil {
			return a.follow(ctx, s.Name, r, where)
		}
	}
	return false, errDetour
}

func (a *attempt) keepsUp(name string) bool {
	mark := a.state.all[name].Mark
	_, failed := a.detours.get(name)
	return mark != 0 && mark >= a.state.tables[a.request.GetView()].Mark-event.Version(maxShortcutLag.Microseconds()) && !failed
}

// follow takes a route, if its table is as the route needs it.
func (a *attempt) follow(ctx context.Context, name string, r *route, where place) (found bool, err error) {
	fresh, err := a.progress.await(ctx, []string{name}, a.rule, a.demand, shortcutPatience)
	if err != nil {
		return false, errDetour
	}
	table, view := fresh.tables[name], a.state.tables[a.request.GetView()]
	if table.Basis != r.layout.Basis(view.Epoch) || table.Columns != warehouse.Describe(r.layout.Columns) || where.changed > table.Passed {
		return false, errDetour
	}
	found, err = r.ask(ctx)
	if code := warehouse.Code(err); aboutNames[code] { // such as a column that a user has added to the view
		a.log.Warn("ClickHouse refuses the view's rule on a shortcut, so the view answers; its system.query_log has the reason", "table", name, "code", code.String())
		a.detours.put(name, struct{}{})
		return false, errDetour
	} else if err != nil {
		return false, err
	}
	if left, err := a.hasStrayed(ctx, name, where); err != nil {
		return false, err
	} else if left {
		return false, errDetour
	}
	a.state, a.source = a.state.with(fresh), name
	return found, nil
}
