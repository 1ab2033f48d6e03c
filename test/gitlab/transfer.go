package gitlab

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// The group itself, or a missing parent, or a parent below the group, matches no row.
const reparent = `
UPDATE namespaces SET parent_id = $2
WHERE id = $1 AND type = 'Group'
  AND EXISTS (SELECT FROM namespaces WHERE id = $2 AND type = 'Group' AND $1 <> ALL (traversal_ids))`

const retraverse = `
UPDATE namespaces
SET traversal_ids = (SELECT traversal_ids FROM namespaces WHERE id = $2) || traversal_ids[array_position(traversal_ids, $1::bigint):]
WHERE traversal_ids @> ARRAY[$1::bigint]`

// Transfer moves a group under newParent as GitLab does: one transaction sets
// its parent_id and then the traversal_ids of all below it, and writes no issue.
func Transfer(ctx context.Context, conn *pgx.Conn, group, newParent int64) error {
	err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		// A namespace made meanwhile would keep its old ancestors. Readers are not held up.
		if _, err := tx.Exec(ctx, "LOCK namespaces IN SHARE ROW EXCLUSIVE MODE"); err != nil {
			return err
		}
		tag, err := tx.Exec(ctx, reparent, group, newParent)
		if err != nil {
			return err
		}
		if tag.RowsAffected() == 0 {
			return errors.New("both must be groups, and the new parent must lie outside the group")
		}
		_, err = tx.Exec(ctx, retraverse, group, newParent)
		return err
	})
	if err != nil {
		return fmt.Errorf("move group %d under %d: %w", group, newParent, err)
	}
	return nil
}
