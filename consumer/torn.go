package consumer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"treeline/pkg/warehouse"
)

// ClickHouse records a RENAME COLUMN in two files, one for the parts and one for the table. After a crash between the two it
// renames in the parts alone: the next merge blanks the column, or no later change of the table ever ends (ClickHouse issue 113459).

// resume finishes the change that the table's stamp announces. If the server may have torn a rename, a new table is filled from the topic.
func (s *sink) resume(ctx context.Context) error {
	existing, err := s.readColumns(ctx)
	if err != nil {
		return err
	}
	switch torn, err := s.mayBeTorn(ctx, existing); {
	case err != nil:
		return err
	case !torn:
		return s.reconcileFrom(ctx, existing)
	}
	s.Log.Warn("ClickHouse was restarted while a column was being renamed, and may have lost its values")
	return s.refill(ctx)
}

// mayBeTorn reports whether a rename is due, and the table's last change is older than the server's start.
func (s *sink) mayBeTorn(ctx context.Context, existing map[string]field) (torn bool, err error) {
	isRename := func(clause string) bool { return strings.HasPrefix(clause, renameColumn) }
	if s.layout.needsCopy(existing) || !slices.ContainsFunc(s.layout.alterations(existing), isRename) {
		return false, nil
	}
	err = s.db.QueryRow(ctx, fmt.Sprintf("SELECT toBool(metadata_modification_time <= now() - uptime() + 1) FROM system.tables WHERE database = %s AND name = %s",
		warehouse.Literal(s.db.Database), warehouse.Literal(s.table.Name))).Scan(&torn)
	return torn, err
}
