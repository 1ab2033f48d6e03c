package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"treeline/pkg/event"
	"treeline/pkg/warehouse"
)

// A rebuild fills a second table, which takes the first one's place when it is whole. Readers keep their rows meanwhile.
func (s *sink) nextName() string { return warehouse.NextName(s.target.Table) }
func (s *sink) twinName() string { return warehouse.TwinName(s.target.Table) }

func (s *sink) exec(ctx context.Context, sql string) error {
	if err := s.db.Exec(unchecked(ctx), sql); err != nil {
		return fmt.Errorf("change ClickHouse table %s: %w", s.target.Table, err)
	}
	return nil
}

// drop is for replacements only. If it comes late, the successor has to fill its own again, and no reader notices.
func (s *sink) drop(ctx context.Context, name string) error {
	return s.exec(ctx, "DROP TABLE IF EXISTS "+s.db.Name(name)+" SYNC SETTINGS max_table_size_to_drop = 0")
}

// findTable sets the table that is being filled, if there is one, and clears away what a crash has left.
func (s *sink) findTable(ctx context.Context, state *warehouse.State) error {
	live, next := state.Tables[s.target.Table], state.Tables[s.nextName()]
	if err := live.Foreign(s.topic.Name); err != nil {
		return err
	}
	if state.FilledFromAnother(live, s.topic.ID) {
		if err := s.Identity.CheckTakeover(ctx, s.warehouse, s.target, s.topic); err != nil {
			return err
		}
	}
	for name := range state.Tables {
		if s.isSwapName(name) {
			return cmp.Or(s.drop(ctx, name), errors.New("a swap of tables was left unfinished; starting again from the ledger"))
		}
	}
	leftovers := []string{"_treeline_copy_" + s.target.Table} // where earlier releases copied a table
	if !s.resumable(state.Tables[s.twinName()], live) {
		leftovers = append(leftovers, s.twinName())
	}
	if s.table = live; cmp.Or(cmp.Compare(next.Epoch, live.Epoch), cmp.Compare(next.Replay, live.Replay)) > 0 && next.Topic == s.topic.Name {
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
	s.schema, s.layout = schema, newLayout(schema, s.target)
	s.sources, s.lastSizes = map[event.SchemaID]*source{}, nil
}

// create makes a table with the sink's layout, which starts at the sink's entries.
func (s *sink) create(ctx context.Context, name string, t warehouse.Table, existing map[string]field) error {
	if err := s.ledger.write(ctx, t, s.topic, s.partitions, s.entries); err != nil {
		return err
	}
	return s.exec(ctx, s.layout.create(s.db.Name(name), t, storage{s.ledger.replicated.Load(), s.Config.ClickHouse.StoragePolicy}, existing))
}

// beginEpoch makes the table for an epoch that all partitions have reached.
func (s *sink) beginEpoch(ctx context.Context, to *source) error {
	for p := range s.entries {
		s.entries[p].Mark, s.entries[p].Passed, s.whole[p] = 0, 0, promise{}
	}
	return s.rebuild(ctx, warehouse.Stamp{
		Format: warehouse.Format, Topic: to.Topic, Epoch: to.Epoch, Revision: to.Revision, Schema: to.id, Replay: s.replayAsked, Shard: s.db.Place(), Basis: to.Basis,
	}, to.Schema)
}

// refill makes a new table the one being filled, from the start of the topic. The feed has to be opened again.
func (s *sink) refill(ctx context.Context) error {
	stamp := s.table.Stamp
	stamp.Replay, stamp.Shard, stamp.Columns = max(stamp.Replay, s.replayAsked)+1, s.db.Place(), ""
	s.closeReplay()
	clear(s.entries)
	return s.rebuild(ctx, stamp, s.schema)
}

// rebuild makes a new table the one being filled, from where the entries stand.
func (s *sink) rebuild(ctx context.Context, stamp warehouse.Stamp, schema *event.Schema) error {
	if err := s.fence(ctx); err != nil {
		return err
	}
	t := warehouse.Table{Name: s.target.Table, UUID: uuid.NewString(), Stamp: stamp}
	if s.table.Name != "" {
		t.Name = s.nextName()
		s.Log.Info("rebuilding the table; readers keep the old rows until it is whole")
		if err := s.drop(ctx, t.Name); err != nil {
			return err
		}
	}
	s.table = t
	s.use(schema)
	if err := s.create(ctx, t.Name, t, nil); err != nil {
		return err
	}
	return s.reconcile(ctx)
}

// finishRebuild puts the rebuilt table in place once every partition has marked it whole.
func (s *sink) finishRebuild(ctx context.Context) error {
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
		err = s.exec(ctx, "RENAME TABLE "+s.db.Name(s.nextName())+" TO "+s.db.Name(s.target.Table))
	} else {
		err = s.replace(ctx, s.nextName())
	}
	if err != nil {
		return err
	}
	return s.distribute(ctx)
}
