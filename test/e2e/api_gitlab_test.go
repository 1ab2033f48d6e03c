package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "treeline/schemas/treeline/v1"
	"treeline/test/gitlab"
)

type viewer struct {
	user            int
	admin, external bool
}

// The fixture gives users 2 to 4 their roles. 7001 and 7002 are members of nothing.
var viewers = []viewer{
	{user: 0},                 // anonymous
	{user: 2, external: true}, // external
	{user: 2},                 // guest
	{user: 3},                 // planner
	{user: 4},                 // developer
	{user: 7001},              // author
	{user: 7002},              // assignee
	{user: 7003, admin: true},
}

func (v viewer) parameters() map[string]string {
	parameters := map[string]string{"user_id": strconv.Itoa(v.user)}
	if v.admin || v.external {
		parameters["admin"], parameters["external"] = strconv.FormatBool(v.admin), strconv.FormatBool(v.external)
	}
	return parameters
}

const awkwardIssues = `
	INSERT INTO namespaces (id, organization_id, type, name, traversal_ids) VALUES (99, 1, 'Group', 'a', '{99}'), (997, 1, 'Group', 'b', '{997}');
	UPDATE namespaces SET parent_id = 99, traversal_ids = ARRAY[99, id] WHERE id = (SELECT project_namespace_id FROM projects WHERE id = 2);
	UPDATE namespaces SET parent_id = 997, traversal_ids = ARRAY[997, id] WHERE id = (SELECT project_namespace_id FROM projects WHERE id = 3);
	UPDATE projects SET visibility_level = 20 WHERE id <= 3; DELETE FROM project_features WHERE project_id <= 3;
	ALTER TABLE issues ALTER confidential DROP NOT NULL;
	UPDATE issues SET confidential = (ARRAY[true, NULL, false, false])[id % 4 + 1], created_at = date_trunc('month', created_at),
		author_id = CASE WHEN id % 11 = 0 THEN 7001 WHEN id % 13 = 0 THEN 9 WHEN id % 17 <> 0 THEN author_id END, title = title || CASE WHEN id % 9 = 0 THEN ' 5%_\' ELSE '' END;
	UPDATE namespaces SET visibility_level = id % 3 * 10; UPDATE merge_requests SET author_id = (ARRAY[9, 7001, NULL, 1, 1])[id % 5 + 1];
	INSERT INTO project_authorizations SELECT 3, id, 20 FROM projects WHERE id % 2 = 0 AND id >= 50;
	INSERT INTO issue_assignees SELECT id, 7002 FROM issues WHERE id % 5 = 0`

const (
	labelsOf    = "ARRAY(SELECT DISTINCT label_id FROM label_links WHERE target_type = 'Issue' AND target_id = i.id)"
	assigneesOf = "ARRAY(SELECT user_id FROM issue_assignees WHERE issue_id = i.id)"
)

// sampleFilter pairs a filter with what it means in PostgreSQL.
type sampleFilter struct {
	column string
	op     pb.Op
	values []string
	sql    string
}

var sampleFilters = []sampleFilter{
	{"state_id", pb.Op_OP_IN, []string{"1"}, "state_id = 1"},
	{"author_id", pb.Op_OP_NOT_IN, []string{"7001", "1"}, "author_id NOT IN (7001, 1)"},
	{"work_item_type_id", pb.Op_OP_IN, []string{"1", "3", "4"}, "work_item_type_id IN (1, 3, 4)"},
	{"confidential", pb.Op_OP_IN, []string{"true"}, "confidential"},
	{"created_at", pb.Op_OP_GTE, []string{"2021-03-01T02:00:00+02:00"}, "created_at >= '2021-03-01'"},
	{"created_at", pb.Op_OP_LT, []string{"2024-06-01"}, "created_at < '2024-06-01'"},
	{"due_date", pb.Op_OP_LTE, []string{"2024-01-01"}, "due_date <= '2024-01-01'"},
	{"weight", pb.Op_OP_GT, []string{"2"}, "weight > 2"},
	{"milestone_id", pb.Op_OP_IS_NULL, nil, "milestone_id IS NULL"},
	{"closed_at", pb.Op_OP_IS_NOT_NULL, nil, "closed_at IS NOT NULL"},
	{"title", pb.Op_OP_CONTAINS, []string{`%_\`}, `strpos(title, '%_\') > 0`},
	{"title", pb.Op_OP_ICONTAINS, []string{"EDITED"}, "title ILIKE '%edited%'"},
	{"label_ids", pb.Op_OP_ANY, []string{"1", "2", "3", "4", "5", "6"}, labelsOf + " && '{1,2,3,4,5,6}'"},
	{"label_ids", pb.Op_OP_ANY, numbers(150), labelsOf + " && ARRAY(SELECT generate_series(1, 150::bigint))"},
	{"label_ids", pb.Op_OP_NONE, numbers(50), "NOT " + labelsOf + " && ARRAY(SELECT generate_series(1, 50::bigint))"},
	{"label_ids", pb.Op_OP_EMPTY, nil, labelsOf + " = '{}'"},
	{"assignee_ids", pb.Op_OP_ALL, []string{"7002", "7001"}, assigneesOf + " @> '{7001,7002}'"},
	{"assignee_ids", pb.Op_OP_NOT_EMPTY, nil, assigneesOf + " <> '{}'"},
}

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i+1))
	}
	return texts
}

// answersAgree puts random requests to the API, for each viewer, and the same questions to PostgreSQL.
func answersAgree(seed uint64, perViewer int) step {
	return func(p *pipeline) {
		api, random, rows := p.grpc(), rand.New(rand.NewPCG(seed, 0)), 0
		for n := range perViewer * len(viewers) {
			who := viewers[n%len(viewers)]
			group := []int{9970, 9970, 9970, 9971, 9972, 99, 997}[random.IntN(7)]
			// The freshness that is demanded stands in for wait.
			r := &pb.ListRequest{View: "hierarchy_issues", Viewer: who.parameters(), Columns: []string{"id"}, Limit: 60 + random.Int32N(300), MaxStaleness: durationpb.New(0)}
			if r.NamespaceId = strconv.Itoa(group); random.IntN(2) == 0 {
				r.NamespaceId, r.Path = "", p.pgValue(fmt.Sprint("SELECT '1/' || array_to_string(traversal_ids, '/') FROM namespaces WHERE id = ", group))+[]string{"", "/"}[random.IntN(2)]
			}
			if n > 0 {
				r.MaxStaleness = nil
			}
			from := fmt.Sprintf(" FROM issues i JOIN (SELECT id AS n, traversal_ids FROM namespaces) n ON n = namespace_id WHERE %d = ANY (traversal_ids) AND\n%s", group, gitlab.Visible)
			for range random.IntN(3) {
				f := sampleFilters[random.IntN(len(sampleFilters))]
				r.Filters, from = append(r.Filters, &pb.Filter{Column: f.column, Op: f.op, Values: f.values}), from+" AND "+f.sql
			}
			ask := func(sql string) []string {
				result, _ := p.session(superuser).Query(p.Context(), sql, who.user, who.admin, who.external)
				texts, err := pgx.CollectRows(result, pgx.RowTo[string])
				p.must(err)
				return texts
			}

			order, direction := "", ""
			steps := random.IntN(4)
			if steps == 3 { // the preset's own order
				steps, order, direction, r.OrderBy = 0, "created_at DESC NULLS LAST, ", " DESC", []*pb.Order{{Column: "created_at", Descending: true}}
			}
			for range steps {
				name := []string{"created_at", "updated_at", "closed_at", "due_date", "title", "confidential", "label_ids"}[random.IntN(7)]
				direction = []string{"", " DESC"}[random.IntN(2)]
				r.OrderBy = append(r.OrderBy, &pb.Order{Column: name, Descending: direction != ""})
				order += strings.Replace(name, "label_ids", "cardinality("+labelsOf+")", 1) + direction + " NULLS LAST, "
			}
			got, want := p.allPages(api, r, "id"), ask("SELECT i.id::text"+from+" ORDER BY "+order+"i.id"+direction)
			if rows += len(want); !slices.Equal(got, want) {
				p.Fatalf("%v\n got %d: %v\nwant %d: %v", r, len(got), got, len(want), want)
			}

			count := &pb.CountRequest{View: r.View, Path: r.Path, NamespaceId: r.NamespaceId, Viewer: r.Viewer, Filters: r.Filters, GroupByChild: random.IntN(2) == 0}
			key, child := "NULL::int", "NULL::int"
			if name := []string{"", "state_id", "health_status", "label_ids"}[random.IntN(4)]; name != "" {
				count.GroupBy, key = []string{name}, strings.Replace(name, "label_ids", "unnest(coalesce(nullif("+labelsOf+", '{}'), '{NULL}'))", 1)
			}
			if count.GroupByChild {
				child = fmt.Sprintf("traversal_ids[array_position(traversal_ids, %d::bigint) + 1]", group)
			}
			counted, err := api.Count(p.Context(), count)
			p.must(err)
			var groups, wantGroups []string
			for _, g := range counted.Groups {
				groups = append(groups, fmt.Sprintf("%s %s %d", g.Key.Fields[cmp.Or(count.GroupBy...)].GetStringValue(), g.GetChildNamespaceId(), g.Count))
			}
			if count.GroupBy != nil || count.GroupByChild {
				wantGroups = ask(fmt.Sprintf("SELECT format('%%s %%s %%s', k, c, count(*)) FROM (SELECT %s AS k, %s AS c%s) AS q GROUP BY k, c", key, child, from))
			}
			slices.Sort(groups)
			if slices.Sort(wantGroups); counted.Count != int64(len(want)) || !slices.Equal(groups, wantGroups) {
				p.Fatalf("%v\n got %d: %q\nwant %d: %q", count, counted.Count, groups, len(want), wantGroups)
			}
		}
		if rows == 0 {
			p.Fatal("no request found a row, so nothing was compared")
		}
	}
}

// othersVisible has PostgreSQL's query for the rows of each further view that user $1 may see, where $2
// says that they are an admin and $3 that they are external. It shares nothing with the preset's rules.
var othersVisible = map[string]string{
	"hierarchy_merge_requests": `SELECT r.id::text FROM merge_requests r JOIN projects p ON p.id = r.target_project_id LEFT JOIN project_features f ON f.project_id = p.id,
		LATERAL (SELECT $2 OR EXISTS (SELECT FROM project_authorizations a WHERE a.user_id = $1::bigint AND a.project_id = p.id AND access_level >= 20) AS member) m
		WHERE (member OR CASE p.visibility_level WHEN 20 THEN true WHEN 10 THEN $1 <> 0 AND NOT $3 END)
			AND CASE f.merge_requests_access_level WHEN 0 THEN false WHEN 10 THEN member ELSE true END
			AND ($2 OR NOT EXISTS (SELECT FROM banned_users b WHERE b.user_id = r.author_id))`,
	"hierarchy_epics": `SELECT r.id::text FROM epics r JOIN namespaces g ON g.id = r.group_id
		WHERE $2 OR NOT confidential AND CASE g.visibility_level WHEN 20 THEN true WHEN 10 THEN $1::bigint <> 0 AND NOT $3 END`,
	"hierarchy_vulnerabilities": `SELECT r.id::text FROM vulnerabilities r LEFT JOIN project_features f USING (project_id)
		WHERE f.security_and_compliance_access_level IS DISTINCT FROM 0 AND $3::bool IS NOT NULL
			AND ($2 OR 30 <= (SELECT max(access_level) FROM project_authorizations a WHERE a.user_id = $1::bigint AND a.project_id = r.project_id))`,
}

// otherViewsAgree compares all that each viewer sees of merge requests, epics and vulnerabilities.
func otherViewsAgree(p *pipeline) {
	p.wait()
	api := p.grpc()
	for view, sql := range othersVisible {
		replies("Count", `{"view": "`+view+`", "path": "/"}`, invalidArgument, "lacks its viewer")(p)
		sizes := map[int]bool{}
		for _, who := range viewers {
			rows, _ := p.session(superuser).Query(p.Context(), sql+" ORDER BY r.id", who.user, who.admin, who.external)
			want, err := pgx.CollectRows(rows, pgx.RowTo[string])
			p.must(err)
			got := p.allPages(api, &pb.ListRequest{View: view, Path: "/", Viewer: who.parameters(), Columns: []string{"id"}, Limit: 1000}, "id")
			if sizes[len(want)] = true; !slices.Equal(got, want) {
				p.Errorf("%s as %+v\n got %d: %v\nwant %d: %v", view, who, len(got), got, len(want), want)
			}
		}
		if len(sizes) < 3 {
			p.Errorf("the viewers of %s differ too little to test its rule: %v", view, sizes)
		}
	}
}

// presetAnswers runs the preset, with old versions of the issues and of the permissions left unmerged.
func presetAnswers(p *pipeline, perViewer int) {
	conn := p.session(application)
	p.must(gitlab.Create(p.Context(), conn))
	p.must(gitlab.Fill(p.Context(), conn, gitlab.SizeFor(3000), 1))
	p.in(application, awkwardIssues)
	p.configure(justT)
	_, preset, _ := strings.Cut(p.expect(0, "init --preset gitlab"), "\ntables:")
	p.configure("api: {timeout: 2m}\ntables:" + preset)
	all(succeeds("check"), start("producer", "enricher", "consumer", "api"), wait)(p)

	all(
		stopMerges("hierarchy_issues", "hierarchy_issues__by_created_at_desc", "hierarchy_issues__counts", "siphon_project_authorizations"),
		sql("UPDATE issues SET state_id = 3 - state_id, weight = weight + 1, title = 'Edited ' || title, confidential = NOT confidential WHERE id % 3 = 0",
			"DELETE FROM issues WHERE id % 19 = 0", "UPDATE label_links SET label_id = label_id + 1 WHERE id % 2 = 0",
			"INSERT INTO issue_assignees SELECT id, 7001 FROM issues WHERE id % 2 = 0"),
		answersAgree(1, perViewer),
		chIs("SELECT count() > 1.3 * (SELECT count() FROM {name}.hierarchy_issues FINAL) FROM {name}.hierarchy_issues", "1"),
		sql("DELETE FROM project_authorizations WHERE user_id = 2 AND project_id % 2 = 0", "UPDATE project_authorizations SET access_level = 10 WHERE user_id = 3 AND project_id < 50"),
		answersAgree(2, 1),
		sql("INSERT INTO banned_users VALUES (7001)", "DELETE FROM banned_users WHERE user_id = 9"), answersAgree(3, 1),
		func(p *pipeline) { p.must(gitlab.Transfer(p.Context(), conn, 9971, gitlab.BigGroup)) }, answersAgree(4, 1),
		sql("UPDATE projects SET visibility_level = 0 WHERE id IN (1, 2, 4)", "UPDATE project_features SET issues_access_level = 10 WHERE project_id % 3 = 0"),
		answersAgree(5, perViewer), otherViewsAgree,
		sql("UPDATE epics SET confidential = NOT confidential WHERE id % 3 = 0", "UPDATE namespaces SET visibility_level = 20 - visibility_level",
			"DELETE FROM project_authorizations WHERE user_id = 4 AND project_id % 2 = 0",
			"UPDATE project_features SET merge_requests_access_level = issues_access_level, security_and_compliance_access_level = merge_requests_access_level"),
		otherViewsAgree,
	)(p)

	const path = "coalesce('1/' || array_to_string(traversal_ids, '/') || '/', '0/') AS traversal_path"
	p.wait()
	p.equal("hierarchy_epics", "SELECT e.*, '{}'::bigint[] AS label_ids, "+path+" FROM epics e JOIN namespaces n ON n.id = group_id")
	p.equal("hierarchy_vulnerabilities", "SELECT v.*, "+path+" FROM vulnerabilities v JOIN projects p ON p.id = project_id JOIN namespaces n ON n.id = project_namespace_id")
	p.equal("hierarchy_merge_requests", `SELECT m.*, ARRAY(SELECT user_id FROM merge_request_reviewers WHERE merge_request_id = m.id) AS reviewer_ids,
		ARRAY(SELECT DISTINCT label_id FROM label_links WHERE target_type = 'MergeRequest' AND target_id = m.id ORDER BY 1) AS label_ids, `+path+`,
		p.visibility_level AS project_visibility, merge_requests_access_level AS merge_requests_access, b.user_id AS banned_author_id
		FROM merge_requests m JOIN projects p ON p.id = target_project_id JOIN namespaces n ON n.id = project_namespace_id
		LEFT JOIN project_features f ON f.project_id = p.id LEFT JOIN banned_users b ON b.user_id = author_id`)
	p.expect(0, "verify", "hierarchy_issues__counts: ")
	p.equal("siphon_namespaces", "TABLE namespaces", "runners_token", "name")
}

func TestPresetAnswers(t *testing.T) {
	t.Parallel()
	presetAnswers(newPipeline(t, ""), 4)
}
