// Package query owns the API: exact pages and counts of a view's rows, as a viewer may see them. It only reads, and only ClickHouse.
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

// Run returns once ClickHouse has answered. It fails for a refusal that only an operator can mend.
func (s *Service) Run(ctx context.Context) error {
	return service.Retry(ctx, s.log, func(ctx context.Context) error { return s.db.Explain(s.db.Ping(ctx)) })
}

// Close ends the connections.
func (s *Service) Close() {
	s.db.Close()
	s.reader.Close()
}

// List returns a page.
func (s *Service) List(ctx context.Context, r *pb.ListRequest) (response *pb.ListResponse, err error) {
	asOf, err := s.answer(ctx, r, func(ctx context.Context, sel *selection) error {
		page, err := sel.page(r)
		if err != nil {
			return err
		}
		rows, err := s.read(ctx, page.sql, sel.parameters)
		if err == nil {
			response = page.response(rows)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	response.AsOf = timestamppb.New(asOf)
	return response, nil
}

// Count counts.
func (s *Service) Count(ctx context.Context, r *pb.CountRequest) (response *pb.CountResponse, err error) {
	asOf, err := s.answer(ctx, r, func(ctx context.Context, sel *selection) error {
		tally, err := sel.tally(r, s.config.API.MaxGroups)
		if err != nil {
			return err
		}
		rows, err := s.read(ctx, tally.sql, sel.parameters)
		if err == nil {
			response, err = tally.response(rows)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	response.AsOf = timestamppb.New(asOf)
	return response, nil
}

// answer works out which rows a request is about, and has run query them. It calls run again if those have changed meanwhile.
func (s *Service) answer(ctx context.Context, r request, run func(context.Context, *selection) error) (asOf time.Time, err error) {
	for range 3 {
		if asOf, err = s.attempt(ctx, r, run); !errors.Is(err, errReplaced) {
			break
		}
	}
	return asOf, err
}

func (s *Service) attempt(ctx context.Context, r request, run func(context.Context, *selection) error) (asOf time.Time, err error) {
	rule, known := s.rules[r.GetView()]
	if !known {
		return asOf, invalid("there is no view %q; name one of hierarchy.views", r.GetView())
	}
	viewer, err := rule.bind(r.GetView(), r.GetViewer())
	if err != nil {
		return asOf, err
	}
	where, err := placeOf(r)
	if err != nil {
		return asOf, err
	}
	tables := append([]string{r.GetView()}, rule.reads()...)
	if where.namespace != "" {
		tables = append(tables, config.PathsView)
	}
	required, err := requiredTime(r, time.Now())
	if err != nil {
		return asOf, err
	}
	state, err := s.progress.await(ctx, tables, required, s.config.API.Timeout)
	if err != nil {
		return asOf, s.explain(ctx, err)
	}

	ctx, cancel := context.WithTimeout(ctx, s.config.API.Timeout)
	defer cancel()
	if where.namespace != "" {
		if where, err = s.locate(ctx, r.GetView(), where.namespace, state); err != nil {
			return asOf, s.explain(ctx, err)
		}
	}
	for again := true; again && err == nil; where.moving = true {
		var sel *selection
		if sel, err = selectRows(r, state.tables[r.GetView()], where, rule, viewer); err == nil {
			err = run(ctx, sel)
		}
		if again = false; err == nil {
			again, err = s.hasLeft(ctx, r.GetView(), where, state)
		}
	}
	if changed := s.progress.confirm(ctx, state); changed != nil && (err == nil || errors.Is(changed, errReplaced)) {
		err = changed
	}
	return state.asOf, s.explain(ctx, err)
}
