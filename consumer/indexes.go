package consumer

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"treeline/pkg/view"
	"treeline/pkg/warehouse"
)

const indexPrefix = "_treeline_index_"

// wantedIndexes returns the definition of each configured skip index. Its name changes with anything that calls for a new one.
func (s *sink) wantedIndexes() map[string]string {
	wanted := map[string]string{}
	for name, kind := range s.target.Indexes {
		for i, c := range s.schema.Columns {
			if (name.Matches(c.Name) || name.Matches(c.Former...)) && view.Indexable(c, kind) {
				definition := warehouse.Quote(c.Name) + " TYPE " + kind + " GRANULARITY 1"
				wanted[fmt.Sprintf("%s%08x", indexPrefix, crc32.ChecksumIEEE([]byte(definition+s.layout.fields[i].Type)))] = definition
			}
		}
	}
	return wanted
}

func (s *sink) readIndexes(ctx context.Context) (names []string, err error) {
	if !s.target.View {
		return nil, nil
	}
	err = s.db.QueryRow(ctx, fmt.Sprintf("SELECT groupArray(name) FROM system.data_skipping_indices WHERE database = %s AND table = %s AND startsWith(name, '%s')",
		warehouse.Literal(s.db.Database), warehouse.Literal(s.table.Name), indexPrefix)).Scan(&names)
	if warehouse.Code(err) == proto.ErrAccessDenied && len(s.target.Indexes) == 0 {
		return nil, nil // only indexes need that grant
	}
	return names, err
}

func (s *sink) dropIndexes(ctx context.Context) error {
	existing, err := s.readIndexes(ctx)
	wanted := s.wantedIndexes()
	for _, name := range existing {
		if err == nil && wanted[name] == "" {
			err = s.alter(ctx, "DROP INDEX "+warehouse.Quote(name))
		}
	}
	return err
}

// addIndexes leaves the existing rows to be indexed in the background.
func (s *sink) addIndexes(ctx context.Context) error {
	existing, err := s.readIndexes(ctx)
	for name, definition := range s.wantedIndexes() {
		if err != nil || slices.Contains(existing, name) {
			continue
		}
		if err = s.alter(ctx, "ADD INDEX "+name+" "+definition); err == nil {
			err = s.alterUnfenced(ctx, "MATERIALIZE INDEX "+name+" SETTINGS mutations_sync = 0")
		} else if warehouse.Code(err) != 0 {
			s.Log.Error("going on without a skip index; choose a type that fits its column in the view's indexes", "error", err)
			err = nil
		}
	}
	return err
}

// addKeyProjection is for a view that was made without one. It leaves the existing rows to the background.
func (s *sink) addKeyProjection(ctx context.Context) error {
	projection := s.layout.keyProjection()
	if projection == "" {
		return nil
	}
	var present uint64
	if err := s.db.QueryRow(ctx, fmt.Sprintf("SELECT count() FROM system.tables WHERE database = %s AND name = %s AND position(create_table_query, 'PROJECTION %s') > 0",
		warehouse.Literal(s.db.Database), warehouse.Literal(s.table.Name), keyProjectionName)).Scan(&present); err != nil || present > 0 {
		return err
	}
	err := s.alterUnfenced(ctx, "MODIFY SETTING "+projectionSettings)
	if err == nil {
		err = s.alter(ctx, "ADD PROJECTION "+keyProjectionName+" "+projection)
	}
	if err == nil {
		err = s.alterUnfenced(ctx, "MATERIALIZE PROJECTION "+keyProjectionName+" SETTINGS mutations_sync = 0")
	}
	if warehouse.Code(err) != 0 {
		s.Log.Error("going on without the index by key, so Get scans the view; `treeline replay` makes a table that has it", "error", err)
		return nil
	}
	return err
}
