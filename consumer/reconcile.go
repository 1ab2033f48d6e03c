package consumer

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"treeline/pkg/warehouse"
)

// revise gives the table a later schema of its epoch. The stamp goes first, so that a restart knows what to finish.
func (s *sink) revise(ctx context.Context, to *source) error {
	if err := s.fence(ctx); err != nil {
		return err
	}
	s.table.Revision, s.table.Schema = to.Revision, to.id
	if err := s.restamp(ctx); err != nil {
		return err
	}
	s.use(to.Schema)
	return s.reconcile(ctx)
}

// reconcile gives the table the layout's columns and the configuration's indexes.
func (s *sink) reconcile(ctx context.Context) error {
	existing, err := s.readColumns(ctx)
	if err != nil {
		return err
	}
	return s.reconcileFrom(ctx, existing)
}

func (s *sink) reconcileFrom(ctx context.Context, existing map[string]field) error {
	if found, err := s.revokePermits(ctx, existing); err != nil {
		return err
	} else if found {
		return s.reconcile(ctx)
	}
	if err := s.dropIndexes(ctx); err != nil { // an index would keep its column from changing
		return err
	}
	if err := s.reconcileColumns(ctx, existing); err != nil {
		return err
	}
	if err := s.addIndexes(ctx); err != nil {
		return err
	}
	if err := s.addKeyProjection(ctx); err != nil {
		return err
	}
	if err := s.distribute(ctx); err != nil {
		return err
	}
	// Last, so that the API does not ask for a column before it is there.
	if columns := warehouse.Describe(s.schema.Columns); s.target.View && s.table.Columns != columns {
		s.table.Columns = columns
		return s.restamp(ctx)
	}
	return nil
}

func (s *sink) restamp(ctx context.Context) error {
	return s.alter(ctx, modifyComment+s.table.SQL())
}

// readColumns returns the table's own columns, by comment.
func (s *sink) readColumns(ctx context.Context) (map[string]field, error) {
	var columns []field
	if err := s.db.Select(ctx, &columns, fmt.Sprintf("SELECT name, type, comment FROM system.columns WHERE database = %s AND table = %s AND startsWith(comment, '%s')",
		warehouse.Literal(s.db.Database), warehouse.Literal(s.table.Name), commentPrefix)); err != nil {
		return nil, fmt.Errorf("read the columns of ClickHouse table %s: %w", s.table.Name, err)
	}
	existing := map[string]field{}
	for _, c := range columns {
		existing[c.Comment] = c
	}
	return existing, nil
}

func (s *sink) reconcileColumns(ctx context.Context, existing map[string]field) error {
	var clauses []string
	if clause := s.layout.inexactUpdate(existing); clause != "" {
		clauses = append(clauses, clause)
	}
	copying := s.layout.needsCopy(existing)
	if !copying {
		clauses = append(clauses, s.layout.alterations(existing)...)
	}
	for _, clause := range clauses {
		if err := s.alter(ctx, clause); err != nil {
			return err
		}
	}
	if copying {
		return s.copyTable(ctx, existing)
	}
	if clauses != nil {
		s.Log.Info("altered the table's columns")
	}
	return nil
}

// copyTable changes a key's column within ClickHouse, without reading the source again.
func (s *sink) copyTable(ctx context.Context, existing map[string]field) error {
	s.Log.Info("copying the table, because a column of its sort key has changed")
	t := warehouse.Table{Name: s.table.Name, UUID: uuid.NewString(), Stamp: s.table.Stamp}
	var from, to []string
	for _, f := range s.layout.fields {
		if old, exists := existing[f.Comment]; exists {
			from, to = append(from, old.Name), append(to, f.Name)
		}
	}
	swap := s.swapName()
	if err := s.create(ctx, swap, t, existing); err != nil {
		return err
	}
	if err := s.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM %s", s.db.Name(swap), quoteAll(to), quoteAll(from), s.db.Name(t.Name))); err != nil {
		return err
	}
	s.table = t
	return s.exchange(ctx, swap)
}
