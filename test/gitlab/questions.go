package gitlab

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"

	"connectrpc.com/connect"
	"github.com/jackc/pgx/v5"

	pb "treeline/schemas/treeline/v1"
)

// Visible is PostgreSQL's condition for the issues that a viewer may see.
//
//go:embed visible.sql
var Visible string

// Guest is a user with the guest role in a third of the projects.
const Guest = 2

var asGuest = map[string]string{"user_id": strconv.Itoa(Guest)}

const (
	// BestIndexes let PostgreSQL count and page from indexes alone.
	BestIndexes = `SET maintenance_work_mem = '1GB';
		CREATE INDEX ON issues (namespace_id) INCLUDE (state_id, project_id, author_id, confidential, id);
		CREATE INDEX ON issues (namespace_id, created_at DESC NULLS LAST, id DESC) INCLUDE (project_id, author_id, confidential) WHERE state_id = 1`
	// BestSettings are for each session that asks.
	BestSettings = "SET work_mem = '64MB'; SET random_page_cost = 1.1; SET effective_cache_size = '16GB'; SET jit = off"
)

// Place is a namespace with all below it, or the organization if the Namespace is 0.
type Place struct {
	Namespace int64
	Path      string
}

// Places that every filled database has.
var (
	InBigGroup     = Place{BigGroup, BigGroupPath}
	InOrganization = Place{Path: "1/"}
)

// condition picks the place's rows of the table namespaces.
func (p Place) condition() string {
	if p.Namespace == 0 {
		return "organization_id = 1"
	}
	return fmt.Sprintf("traversal_ids @> '{%d}'", p.Namespace)
}

// plain selects the place's issues that Guest may see, by applying the whole rule to each.
func (p Place) plain() string {
	return "FROM issues i WHERE namespace_id IN (SELECT id FROM namespaces WHERE " + p.condition() + ") AND\n" + Visible
}

// tuned judges each of the place's projects once, and reads the issues of those that pass.
func (p Place) tuned() string {
	return `FROM issues i JOIN (
			SELECT project_namespace_id AS namespace, level >= 15 AS planner FROM namespaces n JOIN projects p ON project_namespace_id = n.id
			LEFT JOIN project_features f ON f.project_id = p.id
			LEFT JOIN (SELECT project_id, max(access_level) AS level FROM project_authorizations WHERE user_id = $1 GROUP BY 1) a ON a.project_id = p.id
			WHERE ` + p.condition() + ` AND (level >= 10 OR $2 OR p.visibility_level = 20 OR p.visibility_level = 10 AND NOT $3)
				AND (coalesce(issues_access_level, 20) IN (20, 30) OR issues_access_level = 10 AND level >= 10)) p ON namespace = namespace_id
		WHERE (confidential IS NOT TRUE OR planner OR author_id = $1 OR id IN (SELECT issue_id FROM issue_assignees WHERE user_id = $1))
			AND (author_id IS NULL OR author_id NOT IN (SELECT user_id FROM banned_users))`
}

// Question is something that Guest asks about issues. Every way to ask gives the same lines.
type Question struct {
	Title string
	// Plain and Tuned are two queries for PostgreSQL.
	Plain, Tuned Query
	// API asks Treeline.
	API func(context.Context, pb.QueryServiceClient) ([]string, error)
}

// Query is SQL that takes the viewer as Visible does.
type Query string

// Ask has PostgreSQL plan for the very values.
func (q Query) Ask(ctx context.Context, conn *pgx.Conn) ([]string, error) {
	rows, _ := conn.Query(ctx, string(q), pgx.QueryExecModeSimpleProtocol, Guest, false, false) // CollectRows reports its error
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// NewestOpen is the first page of an issue list.
func NewestOpen(p Place) Question {
	const newest = " ORDER BY created_at DESC NULLS LAST, id DESC"
	query := func(from string) Query {
		return Query("SELECT '#' || id || ' ' || title FROM issues WHERE id IN (SELECT id " + from + " AND state_id = 1" + newest + " LIMIT 20)" + newest)
	}
	return Question{"the 20 newest open issues", query(p.plain()), query(p.tuned()), listing(&pb.ListRequest{
		View: "hierarchy_issues", Path: p.Path, Viewer: asGuest, Limit: 20,
		Filters: []*pb.Filter{{Column: "state_id", Op: pb.Op_OP_IN, Values: []string{"1"}}}, OrderBy: []*pb.Order{{Column: "created_at", Descending: true}},
	})}
}

func listing(request *pb.ListRequest) func(context.Context, pb.QueryServiceClient) ([]string, error) {
	return func(ctx context.Context, api pb.QueryServiceClient) (lines []string, err error) {
		page, err := api.List(ctx, request)
		for _, row := range page.GetRows() {
			lines = append(lines, "#"+row.Fields["id"].GetStringValue()+" "+row.Fields["title"].GetStringValue())
		}
		return lines, err
	}
}

// ByState is the counts above that list.
func ByState(p Place) Question {
	query := func(from string) Query {
		return Query("SELECT 'state ' || state_id || ': ' || count(*) " + from + " GROUP BY state_id ORDER BY state_id")
	}
	return Question{"the issues by state", query(p.plain()), query(p.tuned()), func(ctx context.Context, api pb.QueryServiceClient) (lines []string, err error) {
		counts, err := api.Count(ctx, &pb.CountRequest{View: "hierarchy_issues", Path: p.Path, Viewer: asGuest, GroupBy: []string{"state_id"}})
		for _, g := range counts.GetGroups() {
			lines = append(lines, fmt.Sprintf("state %s: %d", g.Key.Fields["state_id"].GetStringValue(), g.Count))
		}
		slices.Sort(lines)
		return lines, err
	}}
}

// ByID is one issue, wherever it is.
func ByID(id string) Question {
	query := Query("SELECT '#' || id || ' ' || title FROM issues i WHERE id = " + id + " AND\n" + Visible)
	return Question{"one issue by its id", query, query, func(ctx context.Context, api pb.QueryServiceClient) ([]string, error) {
		got, err := api.Get(ctx, &pb.GetRequest{View: "hierarchy_issues", Key: map[string]string{"id": id}, Viewer: asGuest})
		if connect.CodeOf(err) == connect.CodeNotFound {
			return nil, nil
		}
		return []string{"#" + id + " " + got.GetRow().GetFields()["title"].GetStringValue()}, err
	}}
}

// ListedByID is ByID for an API that has no Get.
func ListedByID(id string) Question {
	q := ByID(id)
	q.API = listing(&pb.ListRequest{View: "hierarchy_issues", Path: "/", Viewer: asGuest, Filters: []*pb.Filter{{Column: "id", Op: pb.Op_OP_IN, Values: []string{id}}}})
	return q
}
