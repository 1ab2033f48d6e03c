package query

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/view"
	pb "treeline/schemas/treeline/v1"
)

// question is a request that keeps its own answer. It may be asked again, if the rows that it is about have changed meanwhile.
type question interface {
	GetView() string
	GetPath() string
	GetNamespaceId() string
	GetViewer() map[string]string
	GetFilters() []*pb.Filter
	demanding

	// askView reports whether it has found a row.
	askView(context.Context, *attempt, *selection) (found bool, err error)
	// route returns the way to the same answer through a shortcut, or nil if it has none.
	route(context.Context, *attempt, *selection, config.Shortcut) (*route, error)
}

// answer returns the time as of which it has answered the question.
func (s *Service) answer(ctx context.Context, q question) (*timestamppb.Timestamp, error) {
	rule, known := s.rules[q.GetView()]
	if !known {
		return nil, invalid("there is no view %q; name one of hierarchy.views", q.GetView())
	}
	if err := checkSize(q.GetFilters()); err != nil {
		return nil, err
	}
	a := attempt{Service: s, request: q, rule: rule}
	var err error
	if a.viewer, err = rule.bind(q.GetView(), q.GetViewer()); err != nil {
		return nil, err
	}
	if a.asked, err = placeOf(q, s.config.Hierarchy.Prefix != ""); err != nil {
		return nil, err
	}
	if a.demand, err = demandOf(q, rule != nil, s.config.MaxLag, time.Now()); err != nil {
		return nil, err
	}
	tables := append([]string{q.GetView()}, rule.reads()...)
	if a.needsPaths() {
		tables = append(tables, config.PathsView)
	}
	if err := s.consult(ctx, tables, rule, a.demand, a.try); err != nil {
		return nil, err
	}
	answersFrom.WithLabelValues(a.source).Inc()
	return timestamppb.New(a.state.asOf), nil
}

// attempt is a valid request on its way to an answer.
type attempt struct {
	*Service
	request question
	rule    *rule
	viewer  parameters
	asked   place
	demand  demand
	// state is of the latest try, columns are the view's in it, and source is the table that has answered it.
	state   *state
	columns []column.Column
	source  string
}

func (a *attempt) try(ctx context.Context, before *state) (*state, error) {
	a.state, a.columns = before, before.tables[a.request.GetView()].Columns.List()
	err := a.query(ctx)
	return a.state, err
}

func (a *attempt) query(ctx context.Context) error {
	if name := a.rule.awaits(a.columns); name != "" {
		return refuse(connect.CodeUnavailable, "%s is being rebuilt with %s, which its rule reads; try again when `treeline wait` has returned", a.request.GetView(), name)
	}
	if a.rule != nil && !view.IsRenamed(a.rule.settings, a.columns) { // a name in the rule could mean another column
		return refuse(connect.CodeUnavailable, "the columns of %s do not have the names that rename gives them yet; try again when `treeline wait` has returned", a.request.GetView())
	}
	if err := a.admit(ctx, a.rule, a.viewer); err != nil {
		return err
	}
	if guess, likely := a.asked.guess(); likely {
		return a.askWhileLocating(ctx, guess)
	}
	where, err := a.locate(ctx)
	if err != nil {
		return err
	}
	return a.ask(ctx, where)
}

// askWhileLocating keeps the answer about a place that it has guessed, if the guess turns out right.
func (a *attempt) askWhileLocating(ctx context.Context, guess place) error {
	var where place
	var locating errgroup.Group
	locator := *a
	locating.Go(func() (err error) {
		where, err = locator.locate(ctx)
		return err
	})
	answered := a.ask(ctx, guess)
	if err := locating.Wait(); err != nil {
		return err
	}
	guess.changed = where.changed // which no guess can know. The table that has answered must have passed it.
	if guess == where && (answered != nil || where.changed <= a.state.passed(a.source)) {
		return answered
	}
	a.state = locator.state
	return a.ask(ctx, where)
}

func (a *attempt) ask(ctx context.Context, where place) error {
	found, err := a.askShortcuts(ctx, where)
	if errors.Is(err, errDetour) {
		a.source = a.request.GetView()
		found, err = a.askView(ctx, where)
	}
	if err == nil && !found && where.isPrefix() {
		return a.findPath(ctx, where.condition)
	}
	return err
}

func (a *attempt) askView(ctx context.Context, where place) (found bool, err error) {
	for {
		sel, err := a.selectRows(where)
		if err != nil {
			return false, err
		}
		if found, err = a.request.askView(ctx, a, sel); err != nil {
			return false, err
		}
		if where.moving, err = a.hasLeft(ctx, a.request.GetView(), where); err != nil || !where.moving {
			return found, err
		}
	}
}
