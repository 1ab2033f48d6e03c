package gitlab

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

// Load says how Write writes.
type Load struct {
	Seed int64
	// Pause lies between transactions. Without one Write takes a whole core.
	Pause time.Duration
}

// change is one kind of transaction. Its weight is its share of the load.
type change struct {
	name   string
	weight int
	sql    string
	// rows, if set, is the statement's one parameter.
	rows int
}

// pick is a subquery for the id of a random row, found through the primary key.
func pick(table string) string {
	return fmt.Sprintf("(SELECT min(id) FROM %[1]s WHERE id >= (SELECT ceil(max(id) * random())::bigint FROM %[1]s))", table)
}

var changes = []change{
	{name: "open issues", weight: 15, sql: addIssues, rows: 3},
	{name: "edit an issue", weight: 20, sql: `
		UPDATE issues SET title = 'Edited: ' || md5(random()::text), upvotes_count = upvotes_count + 1, updated_at = localtimestamp
		WHERE id = ` + pick("issues")},
	{name: "close or reopen an issue", weight: 15, sql: `
		UPDATE issues SET state_id = 3 - state_id, closed_at = CASE state_id WHEN 1 THEN now() END, updated_at = localtimestamp
		WHERE id = ` + pick("issues")},
	{name: "move an issue to another project", weight: 10, sql: `
		UPDATE issues SET (project_id, namespace_id) = (SELECT id, project_namespace_id FROM projects WHERE id = ` + pick("projects") + `)
		WHERE id = ` + pick("issues")},
	{name: "delete an issue", weight: 7, sql: `
		WITH gone AS (DELETE FROM issues WHERE id = ` + pick("issues") + ` RETURNING id)
		DELETE FROM label_links WHERE target_type = 'Issue' AND target_id = (SELECT id FROM gone)`},
	{name: "add a label", weight: 12, sql: `
		INSERT INTO label_links (label_id, target_id, target_type) VALUES (1 + floor(200 * random()), ` + pick("issues") + `, 'Issue')`},
	{name: "swap a label", weight: 4, sql: `
		UPDATE label_links SET label_id = 1 + floor(200 * random()) WHERE id = ` + pick("label_links")},
	{name: "remove a label", weight: 7, sql: `
		DELETE FROM label_links WHERE id = ` + pick("label_links")},
	{name: "open a merge request", weight: 4, sql: `
		INSERT INTO merge_requests (target_project_id, author_id, title, created_at, updated_at)
		VALUES (` + pick("projects") + `, 1 + floor(5000 * random()), 'Change ' || md5(random()::text), localtimestamp, localtimestamp)`},
	{name: "merge a merge request", weight: 4, sql: `
		UPDATE merge_requests SET state_id = 3, updated_at = localtimestamp WHERE id = ` + pick("merge_requests")},
	// Statements sent together form one transaction. As in GitLab, the namespace
	// starts with empty traversal_ids.
	{name: "create a project", weight: 2, sql: `
		INSERT INTO namespaces (organization_id, parent_id, type, name)
		SELECT 1, namespace_id, 'Project', 'New project' FROM projects WHERE id = ` + pick("projects") + `;
		UPDATE namespaces n SET traversal_ids = parent.traversal_ids || n.id
		FROM namespaces parent WHERE parent.id = n.parent_id AND n.id = (SELECT currval('namespaces_id_seq'));
		INSERT INTO projects (namespace_id, project_namespace_id, name)
		SELECT parent_id, id, name FROM namespaces WHERE id = (SELECT currval('namespaces_id_seq'))`},
}

// Write commits small random transactions to a filled database until ctx ends,
// which is no error, and returns their number. It finishes the transaction under
// way, so nothing commits after it returns and conn stays usable.
func Write(ctx context.Context, conn *pgx.Conn, load Load) (committed int, err error) {
	var deck []change
	for _, c := range changes {
		for range c.weight {
			deck = append(deck, c)
		}
	}
	random := rand.New(rand.NewPCG(uint64(load.Seed), 0))
	uncancelled := context.WithoutCancel(ctx)
	if err := seedSession(uncancelled, conn, load.Seed); err != nil {
		return 0, err
	}
	for ; ctx.Err() == nil; committed++ {
		if err := deck[random.IntN(len(deck))].commit(uncancelled, conn); err != nil {
			return committed, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(load.Pause):
		}
	}
	return committed, nil
}

func (c change) commit(ctx context.Context, conn *pgx.Conn) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if c.rows > 0 {
		_, err = conn.Exec(ctx, c.sql, c.rows)
	} else {
		_, err = conn.Exec(ctx, c.sql)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}
