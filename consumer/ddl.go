package consumer

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"treeline/pkg/event"
	"treeline/pkg/warehouse"
)

// A new epoch fills a second table, which takes the first one's place when it is whole. Readers keep their rows meanwhile.
func (s *sink) nextName() string { return warehouse.NextName(s.target.Table) }
func (s *sink) copyName() string { return "_treeline_copy_" + s.target.Table }

func (s *sink) exec(ctx context.Context, sql string) error {
	if err := s.db.Exec(unchecked(ctx), sql); err != nil {
		return fmt.Errorf("change ClickHouse table %s: %w", s.target.Table, err)
	}
	return nil
}

func (s *sink) drop(ctx context.Context, name string) error {
	return s.exec(ctx, "DROP TABLE IF EXISTS "+s.db.Name(name)+" SYNC SETTINGS max_table_size_to_drop = 0")
}

// findTable sets the table that is being filled, if there is one, and clears away what a crash has left.
func (s *sink) findTable(ctx context.Context, state *warehouse.State) error {
	live, next := state.Tables[s.target.Table], state.Tables[s.nextName()]
	if err := live.Foreign(s.topic.Name); err != nil {
		return err
	}
	leftovers := []string{s.copyName()}
	if s.table = live; next.Epoch > live.Epoch && next.Topic == s.topic.Name {
		s.table = next
	} else {
		leftovers = append(leftovers, s.nextName())
	}
	for _, name := range leftovers {
		if _, exists := state.Tables[name]; exists {
			if err := s.drop(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sink) use(schema *event.Schema) {
	s.schema, s.layout = schema, newLayout(schema, s.target.View)
	s.sources, s.lastSizes = map[event.SchemaID]*source{}, nil
}

func stamp(id event.SchemaID, schema *event.Schema) warehouse.Stamp {
	return warehouse.Stamp{Format: warehouse.Format, Topic: schema.Topic, Epoch: schema.Epoch, Revision: schema.Revision, Schema: id}
}

// beginEpoch makes the table for an epoch that all partitions have reached.
func (s *sink) beginEpoch(ctx context.Context, to *source) error {
	if err := s.fence(ctx); err != nil {
		return err
	}
	t := warehouse.Table{Name: s.target.Table, UUID: uuid.NewString(), Stamp: stamp(to.id, to.Schema)}
	if s.table.Name != "" {
		t.Name = s.nextName()
		s.Log.Info("rebuilding the table; readers keep the old rows until it is whole")
		if err := s.drop(ctx, t.Name); err != nil {
			return err
		}
	}
	for p := range s.entries {
		s.entries[p].Mark = 0
	}
	if err := s.ledger.write(ctx, t, s.topic, s.entries); err != nil {
		return err
	}
	s.table = t
	s.use(to.Schema)
	return s.exec(ctx, s.layout.create(s.db.Name(t.Name), t, nil))
}

// finishEpoch puts the rebuilt table in place once every partition has marked it whole.
func (s *sink) finishEpoch(ctx context.Context) error {
	if s.table.Name != s.nextName() || slices.ContainsFunc(s.entries, func(e warehouse.Entry) bool { return e.Mark == 0 || e.Gap != 0 }) {
		return nil
	}
	if err := s.fence(ctx); err != nil {
		return err
	}
	state, err := s.ledger.read(ctx)
	if err != nil {
		return err
	}
	s.table.Name = s.target.Table
	s.Log.Info("the rebuilt table is whole, and takes the old one's place")
	if _, exists := state.Tables[s.target.Table]; !exists {
		return s.exec(ctx, "RENAME TABLE "+s.db.Name(s.nextName())+" TO "+s.db.Name(s.target.Table))
	}
	return s.replace(ctx, s.nextName())
}

// replace gives the table's name to another, atomically. Users' materialized views follow the name.
func (s *sink) replace(ctx context.Context, with string) error {
	if err := s.exec(ctx, "EXCHANGE TABLES "+s.db.Name(s.table.Name)+" AND "+s.db.Name(with)); err != nil {
		return err
	}
	return s.drop(ctx, with)
}

// revise gives the table a later schema of its epoch. The stamp goes first, so that a restart knows what to finish.
func (s *sink) revise(ctx context.Context, to *source) error {
	if err := s.fence(ctx); err != nil {
		return err
	}
	s.table.Stamp = stamp(to.id, to.Schema)
	if err := s.exec(ctx, "ALTER TABLE "+s.db.Name(s.table.Name)+" MODIFY COMMENT "+s.table.SQL()); err != nil {
		return err
	}
	s.use(to.Schema)
	return s.reconcile(ctx)
}

// reconcile makes the table's columns those of the layout.
func (s *sink) reconcile(ctx context.Context) error {
	var columns []field
	if err := s.db.Select(ctx, &columns, fmt.Sprintf("SELECT name, type, comment FROM system.columns WHERE database = %s AND table = %s AND startsWith(comment, '%s')",
		warehouse.Literal(s.db.Database), warehouse.Literal(s.table.Name), commentPrefix)); err != nil {
		return fmt.Errorf("read the columns of ClickHouse table %s: %w", s.table.Name, err)
	}
	existing := map[string]field{}
	for _, c := range columns {
		existing[c.Comment] = c
	}
	var clauses []string
	if update := s.layout.inexactUpdate(existing); update != "" {
		clauses = append(clauses, update)
	}
	copying := s.layout.needsCopy(existing)
	if !copying {
		clauses = append(clauses, s.layout.alterations(existing)...)
	}
	for _, clause := range clauses {
		if err := s.exec(ctx, "ALTER TABLE "+s.db.Name(s.table.Name)+" "+clause); err != nil {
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
	if err := s.ledger.write(ctx, t, s.topic, s.entries); err != nil {
		return err
	}
	name := s.db.Name(s.copyName())
	if err := s.exec(ctx, s.layout.create(name, t, existing)); err != nil {
		return err
	}
	if err := s.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM %s", name, quoteAll(to), quoteAll(from), s.db.Name(t.Name))); err != nil {
		return err
	}
	if err := s.fence(ctx); err != nil {
		return err
	}
	s.table = t
	return s.replace(ctx, s.copyName())
}
