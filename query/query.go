// Package query owns the API: exact pages and counts of a view's rows, as a viewer may see them. It only reads, and to answer only ClickHouse.
package query

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"treeline/pkg/config"
	"treeline/pkg/service"
	"treeline/pkg/warehouse"
	pb "treeline/schemas/treeline/v1"
)

// Service implements treeline.v1.QueryService.
type Service struct {
	config *config.Config
	log    *slog.Logger
	// db reads the ledgers. reader has the database as its default, which the rules count on.
	db, reader *warehouse.DB
	rules      map[string]*rule // by view; nil for one without
	progress   progressCache
}

// New dials on first use.
func New(c *config.Config, log *slog.Logger) (s *Service, err error) {
	s = &Service{config: c, log: log}
	if s.rules, err = parseRules(c); err != nil {
		return nil, err
	}
	if s.db, err = warehouse.Open(c); err != nil {
		return nil, err
	}
	s.progress.db = s.db
	s.reader, err = s.db.Reader()
	return s, err
}

// Run returns once it has inspected every rule, which takes the rule's tables. It fails for a refusal that only an operator can mend.
func (s *Service) Run(ctx context.Context) error {
	return service.Retry(ctx, s.log, func(ctx context.Context) error {
		if err := s.db.Ping(ctx); err != nil {
			return s.db.Explain(err)
		}
		return s.inspectAtStart(ctx)
	})
}

// Close ends the connections.
func (s *Service) Close() {
	s.db.Close()
	s.reader.Close()
}

// List returns a page.
func (s *Service) List(ctx context.Context, r *pb.ListRequest) (response *pb.ListResponse, err error) {
	asOf, err := s.answer(ctx, r, func(ctx context.Context, sel *selection) (bool, error) {
		page, err := sel.page(r)
		if err != nil {
			return false, err
		}
		rows, err := s.read(ctx, page.sql, sel.parameters)
		if err == nil {
			response = page.response(rows)
		}
		return len(rows) > 0, err
	})
	if err != nil {
		return nil, err
	}
	response.AsOf = timestamppb.New(asOf)
	return response, nil
}

// Count counts.
func (s *Service) Count(ctx context.Context, r *pb.CountRequest) (response *pb.CountResponse, err error) {
	asOf, err := s.answer(ctx, r, func(ctx context.Context, sel *selection) (bool, error) {
		tally, err := sel.tally(r, s.config.API.MaxGroups)
		if err != nil {
			return false, err
		}
		rows, err := s.read(ctx, tally.sql, sel.parameters)
		if err == nil {
			response, err = tally.response(rows)
		}
		return response.GetCount() > 0, err
	})
	if err != nil {
		return nil, err
	}
	response.AsOf = timestamppb.New(asOf)
	return response, nil
}

// A runner queries a selection, and reports whether it found a row.
type runner func(context.Context, *selection) (found bool, err error)

// answer works out which rows a request is about, and has run query them. It calls run again if those have changed meanwhile.
func (s *Service) answer(ctx context.Context, r request, run runner) (time.Time, error) {
	rule, known := s.rules[r.GetView()]
	if !known {
		return time.Time{}, invalid("there is no view %q; name one of hierarchy.views", r.GetView())
	}
	a := attempt{Service: s, request: r, rule: rule, run: run}
	var err error
	if a.viewer, err = rule.bind(r.GetView(), r.GetViewer()); err != nil {
		return time.Time{}, err
	}
	if a.asked, err = placeOf(r, s.config.Hierarchy.Prefix != ""); err != nil {
		return time.Time{}, err
	}
	if a.demand, err = demandOf(r, rule != nil, s.config.MaxLag, time.Now()); err != nil {
		return time.Time{}, err
	}
	for range 3 {
		if err = a.try(ctx); !errors.Is(err, errReplaced) {
			break
		}
	}
	if err != nil {
		return time.Time{}, err
	}
	return a.state.asOf, nil
}

// attempt is a valid request on its way to an answer.
type attempt struct {
	*Service
	request request
	rule    *rule
	viewer  parameters
	asked   place
	demand  demand
	run     runner
	// state is of the latest try.
	state *state
}

func (a *attempt) try(ctx context.Context) (err error) {
	tables := append([]string{a.request.GetView()}, a.rule.reads()...)
	if a.needsPaths() {
		tables = append(tables, config.PathsView)
	}
	if a.state, err = a.progress.await(ctx, tables, a.rule, a.demand, a.config.API.Timeout); err != nil {
		return a.explain(ctx, err)
	}
	ctx, cancel := context.WithTimeout(ctx, a.config.API.Timeout)
	defer cancel()
	err = a.query(ctx)
	if changed := a.progress.confirm(ctx, a.state); changed != nil && (err == nil || errors.Is(changed, errReplaced)) {
		err = changed
	}
	return a.explain(ctx, err)
}

func (a *attempt) query(ctx context.Context) error {
	if err := a.admit(ctx, a.rule, a.viewer); err != nil {
		return err
	}
	where, err := a.locate(ctx)
	if err != nil {
		return err
	}
	for {
		sel, err := selectRows(a.request, a.state.tables[a.request.GetView()], where, a.rule, a.viewer)
		if err != nil {
			return err
		}
		found, err := a.run(ctx, sel)
		if err != nil {
			return err
		}
		if !found && where.isPrefix() {
			return a.findPath(ctx, where.condition)
		}
		if where.moving, err = a.hasLeft(ctx, where); err != nil || !where.moving {
			return err
		}
	}
}
