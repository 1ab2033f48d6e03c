package query

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/shortcut"
	"treeline/pkg/warehouse"
)

// A shortcut answers only what the view would, and only while it keeps up with the view. In every doubt, the view answers.

// route is the way to an answer through a shortcut.
type route struct {
	table  string
	layout shortcut.Layout
	// columns are those of the view's that have the same values there. guarding have them for restricted rows alone.
	columns, guarding []column.Column
	// ask reports whether it has found a row, or fails with errDetour.
	ask func(context.Context) (found bool, err error)
}

// errDetour sends a request to the view.
var errDetour = errors.New("no shortcut has the answer")

// maxShortcutLag is how far a shortcut's mark may be behind its view's: two marks, and some.
const maxShortcutLag = 2500 * time.Millisecond

var answersFrom = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "treeline_api_answers_total", Help: "The API's answers, by the view or the shortcut that gave them.",
}, []string{"table"})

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
			return a.follow(ctx, r, where)
		}
	}
	return false, errDetour
}

func (a *attempt) keepsUp(name string) bool {
	mark := a.state.reading.tables[name].Mark
	return mark != 0 && mark >= a.state.tables[a.request.GetView()].Mark-event.Time(maxShortcutLag.Microseconds())
}

// follow takes a route, if its table is as the route needs it.
func (a *attempt) follow(ctx context.Context, r *route, where place) (found bool, err error) {
	own, stale := a.state.reading.judge([]string{r.table}, a.rule, a.demand)
	if stale != nil {
		return false, errDetour
	}
	table, view := own.tables[r.table], a.state.tables[a.request.GetView()]
	if table.Basis != r.layout.Basis(view.Epoch) || table.Columns != warehouse.Describe(r.layout.Columns) || where.changed > table.Passed || !a.isLike(ctx, r) {
		return false, errDetour
	}
	left := false
	if found, err = r.ask(ctx); err == nil {
		left, err = a.hasLeft(ctx, r.table, where)
	}
	if left || warehouse.Code(err) != 0 { // if the request is at fault, the view will say so
		return false, errDetour
	}
	if err == nil {
		a.state, a.source = a.state.with(own), r.table
	}
	return found, err
}
