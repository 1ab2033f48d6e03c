package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "treeline/schemas/treeline/v1"
)

// ruled gives the view items a rule: a user sees the projects of which links makes them a member, and the row with their title.
var ruled = strings.Replace(treeSettings(byIDs), "      exclude: [body]\n", `      exclude: [body]
      visibility: "project_id IN (SELECT target FROM siphon_links WHERE label = {user:Int32}) OR title = {title:Nullable(String)} -- or {no:parameter}"
`, 1)

const invalidArgument = `"code":"invalid_argument"`

func refusals(p *pipeline) {
	const open = `{"view": "by_project", "path": "7/1/", `
	for body, why := range map[string]string{
		`{"view": "siphon_t", "path": "7/"}`:                                           "no view",
		`{"view": "by_project"}`:                                                       "either path or namespaceId",
		`{"view": "by_project", "namespaceId": "1 OR 1"}`:                              "namespaceId is no Int32",
		`{"view": "items", "path": "7/"}`:                                              "lacks its viewer",
		`{"view": "items", "path": "7/", "viewer": {"title": "x"}}`:                    "lacks its viewer",
		`{"view": "items", "path": "7/", "viewer": {"user": "4", "titel": "x"}}`:       "no parameter",
		`{"view": "items", "path": "7/", "viewer": {"user": "4294967300"}}`:            "viewer.user is no Int32",
		open + `"viewer": {"user": "4"}}`:                                              "no visibility rule",
		open + `"filter": []}`:                                                         "unknown field",
		open + `"columns": ["deleted"]}`:                                               "no column",
		open + `"orderBy": [{"column": "id; DROP TABLE items"}]}`:                      "no column",
		open + `"filters": [{"column": "id", "op": "OP_LIKE"}]}`:                       "is no known op; give one of OP_IN, OP_NOT_IN,",
		open + `"filters": [{"column": "id", "op": 99}]}`:                              "has no known op; give one of OP_IN, OP_NOT_IN,",
		open + `"filters": [{"column": "id", "op": "OP_ANY", "values": ["1"]}]}`:       "does not apply",
		open + `"filters": [{"column": "id", "op": "OP_LT", "values": ["1", "2"]}]}`:   "takes 1 values",
		open + `"filters": [{"column": "id", "op": "OP_IN", "values": ["1) OR (1"]}]}`: "is no Int32",
		open + `"limit": 1001}`:                                                        "limit is 1001",
		open + `"limit": -1}`:                                                          "limit is -1",
		open + `"cursor": "bm9uc2Vuc2U"}`:                                              "cursor is damaged",
		open + `"maxStaleness": "-1s"}`:                                                "negative",
		open + `"cursor": "` + strings.Repeat("A", 1<<20) + `"}`:                       "over 1 MiB",
		open + `"filters": [{"column": "id", "op": "OP_IN", "values": [` + strings.Repeat(`"1", `, 10_000) + `"1"]}]}`: "10000 values",
	} {
		replies("List", body, invalidArgument, why)(p)
	}

	api, r := p.grpc(), &pb.ListRequest{View: "by_project", Path: "/", Filters: []*pb.Filter{{Column: "id", Op: pb.Op_OP_IS_NOT_NULL}}}
	refused := func(what string) {
		if _, err := api.List(p.Context(), r); connect.CodeOf(err) != connect.CodeInvalidArgument {
			p.Errorf("%s: %v", what, err)
		}
	}
	first, err := api.List(p.Context(), r)
	p.must(err)
	r.Cursor, r.OrderBy = first.NextCursor, []*pb.Order{{Column: "id", Descending: true}}
	refused("a cursor of another order")
	r.Cursor = strings.Repeat("A", 2<<20)
	refused("an oversized request")
	r.Cursor = ""
	r.Filters[0].ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 77, protowire.VarintType), 1))
	refused("an unknown field")
}

func reflects(p *pipeline) {
	stream := grpcreflect.NewClient(p.grpcTransport(), p.anyAPI(), connect.WithGRPC()).NewStream(p.Context())
	defer func() { _, _ = stream.Close() }()
	files, err := stream.FileContainingSymbol("treeline.v1.QueryService")
	if p.must(err); files[0].Service[0].Method[1].GetName() != "Count" {
		p.Fatalf("reflection gave %v", files[0].Service)
	}
}

// seesOwnCommit asks right after each commit, with PostgreSQL's time.
func seesOwnCommit(p *pipeline) {
	api := p.grpc()
	for _, c := range []struct {
		sql  string
		want int64
	}{{"INSERT INTO links (target, label) VALUES (3, 77)", 1000}, {"DELETE FROM t WHERE id = 3", 999}, {"DELETE FROM links WHERE label = 77", 0}} {
		p.in(application, c.sql)
		var after time.Time
		p.must(p.session(application).QueryRow(p.Context(), "SELECT clock_timestamp()").Scan(&after))
		got, err := api.Count(p.Context(), &pb.CountRequest{View: "items", Path: "/", Viewer: map[string]string{"user": "77"}, MinAsOf: timestamppb.New(after)})
		if p.must(err); got.Count != c.want || got.AsOf.AsTime().Before(after) {
			p.Fatalf("after %s at %s: %v, want %d", c.sql, after, got, c.want)
		}
	}
}

const everyType = `
	CREATE TABLE namespaces (id text PRIMARY KEY, parent text); INSERT INTO namespaces VALUES ('a/b', NULL), ('c%', 'a/b');
	CREATE TYPE mood AS ENUM ('calm', 'cross');
	CREATE TABLE t (id uuid, part text, n text, f float8, r float4, d numeric(30, 3), b bool, raw bytea, day date, at timestamptz, m mood, "o'dd {x:Int8}" text, tags text[], price numeric, PRIMARY KEY (part, id));
	INSERT INTO t SELECT md5(i::text)::uuid, i % 2, 'c%', (ARRAY['NaN', 'Infinity', '-Infinity', '0', '-0', '0.1', '-2.2250738585072014e-308', NULL])[i % 8 + 1]::float8,
		nullif(i % 5, 0) / 3.0, (i % 7 - 3) * 1.5e20 + 0.01, nullif(i % 3, 0) = 1, (ARRAY['\x00ff', '\x', '\x5c27', NULL])[i % 4 + 1]::bytea, date '1500-01-01' + i % 6 * 90000,
		timestamptz '2300-01-01 00:00:00.000001Z' - i % 4 * interval '200 years', (ARRAY['calm', 'cross', NULL])[i % 3 + 1]::mood,
		(ARRAY[E'tab\t\n', E'\\N', 'it''s', '', 'größe', NULL])[i % 6 + 1], (ARRAY['{}', '{"a''\\",NULL}', '{b}', NULL])[i % 4 + 1]::text[]
	FROM generate_series(1, 24) i`

// everyColumn pages by each column, and filters by each value that the API has given for it.
func everyColumn(p *pipeline) {
	api := p.grpc()
	ids := func(rest string, arguments ...any) []string {
		rows, _ := p.session(superuser).Query(p.Context(), "SELECT id::text FROM t "+rest, arguments...)
		ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
		p.must(err)
		return ids
	}
	same := func(r *pb.ListRequest, want []string) {
		r.View, r.NamespaceId, r.Limit = "items", "a/b", 7
		if got := p.allPages(api, r, "id"); !slices.Equal(got, want) {
			p.Errorf("%v\n got %v\nwant %v", r, got, want)
		}
	}
	for i, name := range []string{"id", "f", "r", "d", "b", "raw", "day", "at", "m", "o'dd {x:Int8}"} {
		quoted, direction := pgx.Identifier{name}.Sanitize(), []string{"", " DESC"}[i%2]
		same(&pb.ListRequest{OrderBy: []*pb.Order{{Column: name, Descending: i%2 == 1}}}, ids(fmt.Sprintf("ORDER BY %s%s NULLS LAST, part%[2]s, t.id%[2]s", "t."+quoted, direction)))
		page, err := api.List(p.Context(), &pb.ListRequest{View: "items", Path: "a%2Fb/", Columns: []string{"id", name}, Limit: 6})
		p.must(err)
		for j, row := range page.Rows {
			op, sql := []pb.Op{pb.Op_OP_IN, pb.Op_OP_GTE, pb.Op_OP_NOT_IN}[j%3], []string{"=", ">=", "<>"}[j%3]
			if value := row.Fields[name].AsInterface(); value != nil {
				same(&pb.ListRequest{Filters: []*pb.Filter{{Column: name, Op: op, Values: []string{fmt.Sprint(value)}}}},
					ids(fmt.Sprintf("WHERE %s %s (SELECT %[1]s FROM t WHERE id = $1) ORDER BY part, t.id", quoted, sql), row.Fields["id"].GetStringValue()))
			}
		}
	}
	same(&pb.ListRequest{Filters: []*pb.Filter{{Column: "tags", Op: pb.Op_OP_ANY, Values: []string{`a'\`}}}}, ids(`WHERE tags && ARRAY['a''\'] ORDER BY part, t.id`))
	same(&pb.ListRequest{Filters: []*pb.Filter{{Column: "tags", Op: pb.Op_OP_NONE, Values: []string{"b"}}}}, ids("WHERE NOT tags && '{b}' ORDER BY part, t.id"))
	same(&pb.ListRequest{Filters: []*pb.Filter{{Column: "m", Op: pb.Op_OP_IN}}}, nil)
	same(&pb.ListRequest{OrderBy: []*pb.Order{{Column: "tags"}}}, ids("ORDER BY cardinality(tags), part, t.id"))
}

func TestAPI(t *testing.T) {
	withRule := func(name, settings string, steps ...step) scenario {
		s := treeScenario(name, steps...)
		s.settings, s.services = settings+ruled, separate+" api"
		return s
	}
	const (
		asUser4 = `{"view": "items", "path": "7/1/", "viewer": {"user": "4"}`
		indexes = "SELECT groupArray(type) FROM system.data_skipping_indices WHERE database = '{name}' AND table = 'by_project' AND name != '_by_version'"
	)
	indexed := func(list string) step {
		return reconfigure(strings.Replace(treeSettings(byIDs), "{name: by_project,", "{name: by_project, indexes: {"+list+"},", 1))
	}
	runScenarios(t, []scenario{
		withRule("requests", "api: {max_groups: 10, timeout: 2m}", refusals, reflects, seesOwnCommit,
			func(p *pipeline) { p.expect(2, "api --listen 192.0.2.1:8080", "http.tokens") }, // before it tries to listen
			replies("List", `{"view": "items", "path": "/", "viewer": {"user": "4"}, "orderBy": [{"column": "id"}], "limit": 1}`,
				`"rows":[{"id":"1","labels":["4","30"],"namespace_id":"2","project_id":"1","title":"title 1","traversal_path":"0/2/"}]`),
			replies("Count", `{"view": "items", "path": "7/", "viewer": {"user": "0", "title": "' OR 1 = 1 --\\"}}`, `{"count":"0","groups":[],`),
			replies("Count", `{"view": "items", "path": "7/", "viewer": {"user": "0", "title": "title 2"}, "groupByChild": true}`, `"childNamespaceId":"1","count":"1"`),
			replies("Count", asUser4+`, "groupBy": ["id"]}`, "resource_exhausted", "api.max_groups"),
			replies("Count", `{"view": "by_project", "namespaceId": "999"}`, "not_found"),
			sql("INSERT INTO namespaces VALUES (5, NULL, 7, '{}')"), wait, replies("Count", `{"view": "by_project", "namespaceId": "5", "maxStaleness": "0s"}`, "failed_precondition"),
		),
		withRule("caps", "api: {max_memory_bytes: 1}", replies("Count", asUser4+"}", "resource_exhausted", "api.max_memory_bytes"),
			func(p *pipeline) {
				p.configure("api: {timeout: 1500ms}" + strings.Replace(ruled, "project_id IN", "(SELECT sleep(3)) = 0 AND project_id IN", 1))
			}, stop("api"), start("api"), replies("Count", asUser4+"}", "deadline_exceeded", "api.timeout"),
		),
		withRule("stale and loading", "",
			stop("producer"), replies("Count", asUser4+`, "maxStaleness": "0s"}`, "unavailable", "is only as of"), replies("Count", asUser4+`, "maxStaleness": "3600s"}`, `"count":"500"`),
			stop("consumer"), ch("DROP TABLE {name}.siphon_links SYNC"), replies("Count", asUser4+"}", "unavailable", "siphon_links is still loading"),
			ch("DROP TABLE {name}.by_project SYNC"), replies("List", `{"view": "by_project", "path": "/"}`, "unavailable", "by_project is still loading"),
			start("producer", "consumer"),
		),
		{
			name: "a load is not answered in part", before: tree, settings: "snapshot: {rows_per_second: 1500}" + treeSettings(byIDs), compare: sameViews,
			steps: []step{stopped(succeeds("teardown --yes"), emptyClickHouse), func(p *pipeline) {
				p.until("the API answers", func() bool {
					got := p.post("Count", `{"view": "items", "path": "/"}`)
					if !strings.Contains(got, "still loading") && !strings.Contains(got, `"count":"4000"`) {
						p.Fatal(got)
					}
					return strings.Contains(got, "4000")
				})
			}},
		},
		treeScenario("a namespace that moves is counted whole",
			sql("INSERT INTO t SELECT i, 100 FROM generate_series(10001, 40000) i"), wait,
			polling(&pb.CountRequest{View: "items", NamespaceId: "100"}, 31000, move("2", "2"), wait, move("1", "20"), wait, move("1", "10")),
		),
		treeScenario("the paths lag behind the rows", refusing("namespace_traversal_paths", "id != 100",
			move("1", "20"),
			untilCH("SELECT count() = 1000 FROM {name}.items FINAL WHERE traversal_path = '7/1/20/100/'"),
			replies("Count", `{"view": "items", "namespaceId": "100"}`, `"count":"1000"`),
			// A view that was replayed or rebuilt need have no tombstones under the old path.
			ch("DELETE FROM {name}.items WHERE traversal_path = '7/1/10/100/'"),
			replies("Count", `{"view": "items", "namespaceId": "100"}`, `"count":"1000"`),
			sql("ALTER TABLE t ALTER id TYPE bigint"), untilCH("SELECT startsWith(type, 'Int64') FROM system.columns WHERE database = '{name}' AND table = 'items' AND name = 'id'"),
			replies("Count", `{"view": "items", "namespaceId": "100"}`, `"count":"1000"`),
		)),
		{
			name: "the paths lag behind a move there and back", before: tree, compare: sameViews,
			settings: "max_row_bytes: 10000" + strings.Replace(treeSettings(byIDs), "exclude: [body]", "exclude: [body]\n      counts: {by: [project_id]}", 1),
			steps: []step{
				// While a link is set aside, items makes no cut. So its rows never go to the path that the paths are left with.
				sql("UPDATE links SET kind = repeat('x', 20000) WHERE id = 5"), stuck("public.links"), move("1", "20"),
				untilCH("SELECT traversal_path = '7/1/20/100/' FROM {name}.namespace_traversal_paths FINAL WHERE id = 100"),
				refusing("namespace_traversal_paths", "id != 100",
					move("1", "10"), sql("UPDATE links SET kind = 'Epic' WHERE id = 5", "UPDATE t SET title = 'later' WHERE id = 8"),
					untilCH("SELECT title = 'later' FROM {name}.items FINAL WHERE id = 8"), pause(3*time.Second), // for the marks that follow
					replies("Count", `{"view": "items", "namespaceId": "100", "filters": [{"column": "id", "op": "OP_GT", "values": ["0"]}]}`, `"count":"1000"`),
					replies("Count", `{"view": "items", "namespaceId": "100"}`, `"count":"1000"`),
				),
			},
		},
		{
			name: "every type", before: everyType, compare: tables("t"),
			settings: "tables: [{name: t}, {name: namespaces}]\nhierarchy: {table: namespaces, parent: parent, views: [{name: items, table: t, namespace: n}]}",
			steps: []step{
				replies("List", `{"view": "items", "path": "/", "orderBy": [{"column": "price"}]}`, invalidArgument, "stored as text"),
				replies("Count", `{"view": "items", "path": "/", "filters": [{"column": "price", "op": "OP_GT", "values": ["9"]}]}`, invalidArgument, "stored as text"),
				everyColumn, replies("Count", `{"view": "items", "path": "a%2Fb", "groupByChild": true}`, `"childNamespaceId":"c%","count":"24"`),
				sql("UPDATE t SET at = 'infinity', tags = NULL"), replies("List", `{"view": "items", "path": "/", "columns": ["at", "tags"], "maxStaleness": "0s"}`, `{"at":"infinity","tags":null}`),
			},
		},
		treeScenario("skip indexes",
			indexed("title: set(100), namespace_id: minmax"), wait, chIs("SELECT arraySort(("+indexes+"))", "['minmax','set']"),
			ch("SYSTEM STOP MERGES {name}.by_project"), sql("UPDATE t SET title = 'new' WHERE id = 4"),
			replies("Count", `{"view": "by_project", "path": "/", "maxStaleness": "0s", "filters": [{"column": "title", "op": "OP_IN", "values": ["title 4"]}]}`, `"count":"0"`),
			ch("SYSTEM START MERGES {name}.by_project"), sql("ALTER TABLE t RENAME title TO heading"), wait, succeeds("replay by_project"), chIs("SELECT length(("+indexes+"))", "2"),
			indexed("heading: bloom_filter"), wait, chIs(indexes, "['bloom_filter']"), sql("ALTER TABLE t DROP heading"), wait, chIs(indexes, "[]"),
			fails("check", "no column heading to index"),
			reconfigure(strings.Replace(treeSettings(byIDs), "exclude: [body]", "exclude: [body]\n      indexes: {labels: bloom_filter}", 1)),
			sql("UPDATE links SET label = 8"), fails("check", "bloom_filter does not work on the array labels"),
		),
	})
}
