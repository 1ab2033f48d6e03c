package gitlab

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"

	pb "treeline/schemas/treeline/v1"
)

// Visible is PostgreSQL's condition for the issues that a viewer may see.
//
//go:embed visible.sql
var Visible string

// Guest is a user with the guest role in a third of the projects.
const Guest = 2

// Question is something that Guest asks about the issues below BigGroup. Both ways to ask give the same lines.
type Question struct {
	Title string
	sql   string // around the FROM and WHERE clauses
	// API asks Treeline.
	API func(context.Context, pb.QueryServiceClient) ([]string, error)
}

// Postgres asks PostgreSQL, with Plain or Tuned. It plans for the very values.
func (q Question) Postgres(ctx context.Context, conn *pgx.Conn, issues string) ([]string, error) {
	rows, _ := conn.Query(ctx, fmt.Sprintf(q.sql, issues), pgx.QueryExecModeSimpleProtocol, Guest, false, false) // CollectRows reports its error
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// The issues below BigGroup that Guest may see, in two ways.
var (
	// Plain applies the whole rule to each issue, as the API has to.
	Plain = fmt.Sprintf("FROM issues i WHERE namespace_id IN (SELECT id FROM namespaces WHERE traversal_ids @> '{%d}') AND\n%s", BigGroup, Visible)
	// Tuned judges each of the group's projects once, and reads the issues of those that pass.
	Tuned = fmt.Sprintf(`FROM issues i JOIN (
			SELECT project_namespace_id AS namespace, level >= 15 AS planner FROM namespaces n JOIN projects p ON project_namespace_id = n.id
			LEFT JOIN project_features f ON f.project_id = p.id
			LEFT JOIN (SELECT project_id, max(access_level) AS level FROM project_authorizations WHERE user_id = $1 GROUP BY 1) a ON a.project_id = p.id
			WHERE traversal_ids @> '{%d}' AND (level >= 10 OR $2 OR p.visibility_level = 20 OR p.visibility_level = 10 AND NOT $3)
				AND (coalesce(issues_access_level, 20) IN (20, 30) OR issues_access_level = 10 AND level >= 10)) p ON namespace = namespace_id
		WHERE (confidential IS NOT TRUE OR planner OR author_id = $1 OR id IN (SELECT issue_id FROM issue_assignees WHERE user_id = $1))
			AND (author_id IS NULL OR author_id NOT IN (SELECT user_id FROM banned_users))`, BigGroup)
)

var asGuest = map[string]string{"user_id": strconv.Itoa(Guest)}

// NewestOpen is the first page of an issue list.
var NewestOpen = Question{
	Title: "the 20 newest open issues",
	sql: "SELECT '#' || id || ' ' || title FROM issues WHERE id IN (SELECT id %s" +
		" AND state_id = 1 ORDER BY created_at DESC NULLS LAST, id DESC LIMIT 20) ORDER BY created_at DESC NULLS LAST, id DESC",
	API: func(ctx context.Context, api pb.QueryServiceClient) (lines []string, err error) {
		page, err := api.List(ctx, &pb.ListRequest{
			View: "hierarchy_issues", Path: BigGroupPath, Viewer: asGuest, Limit: 20,
			Filters: []*pb.Filter{{Column: "state_id", Op: pb.Op_OP_IN, Values: []string{"1"}}}, OrderBy: []*pb.Order{{Column: "created_at", Descending: true}},
		})
		for _, row := range page.GetRows() {
			lines = append(lines, "#"+row.Fields["id"].GetStringValue()+" "+row.Fields["title"].GetStringValue())
		}
		return lines, err
	},
}

// ByState is the counts above that list.
var ByState = Question{
	Title: "the issues by state",
	sql:   "SELECT 'state ' || state_id || ': ' || count(*) %s GROUP BY state_id ORDER BY state_id",
	API: func(ctx context.Context, api pb.QueryServiceClient) (lines []string, err error) {
		counts, err := api.Count(ctx, &pb.CountRequest{View: "hierarchy_issues", Path: BigGroupPath, Viewer: asGuest, GroupBy: []string{"state_id"}})
		for _, g := range counts.GetGroups() {
			lines = append(lines, fmt.Sprintf("state %s: %d", g.Key.Fields["state_id"].GetStringValue(), g.Count))
		}
		slices.Sort(lines)
		return lines, err
	},
}
