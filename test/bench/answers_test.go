package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	pb "treeline/schemas/treeline/v1"
	"treeline/test/gitlab"
)

const clients = 16

func (q *queries) project(n int) gitlab.Place { return q.projects[n%len(q.projects)] }
func (q *queries) id(n int) string            { return q.ids[n%len(q.ids)] }

// mix is what the nth of a crowd asks, each question as often as the others.
func (q *queries) mix(n int) []gitlab.Question {
	return []gitlab.Question{
		gitlab.ByState(gitlab.InBigGroup), gitlab.NewestOpen(gitlab.InBigGroup), gitlab.ByState(q.project(n)), gitlab.NewestOpen(q.project(n)), gitlab.ByID(q.id(n)),
	}
}

func (q *queries) raceTuned(where string, question gitlab.Question) {
	q.race(question.Title+" in "+where, q.ours.ask(question), q.byPostgres("tuned", question.Tuned, q.postgres))
}

func (q *queries) besidePostgres() {
	q.raceTuned("the big group", gitlab.ByState(gitlab.InBigGroup))
	q.raceTuned("the organization", gitlab.ByState(gitlab.InOrganization))
	q.raceTuned("the big group", gitlab.NewestOpen(gitlab.InBigGroup))

	ofAPI, ofPostgres := make([][]contender, clients), make([][]contender, clients)
	for i := range clients {
		conn, err := pgx.Connect(q.b.Context(), q.servers.PostgresURL)
		q.must(err)
		defer func() { _ = conn.Close(context.Background()) }()
		_, err = conn.Exec(q.b.Context(), gitlab.BestSettings)
		q.must(err)
		for _, question := range q.mix(i) {
			ofAPI[i], ofPostgres[i] = append(ofAPI[i], q.ours.ask(question)), append(ofPostgres[i], q.byPostgres("tuned", question.Tuned, conn))
		}
	}
	var ours, theirs float64
	const rounds = 2
	for range rounds {
		ours, theirs = ours+q.crowd(ofAPI, 5*time.Second), theirs+q.crowd(ofPostgres, 5*time.Second)
	}
	fmt.Printf("%d clients: the API gives %.1f answers a second, PostgreSQL %.1f  %5.2f\n", clients, ours/rounds, theirs/rounds, ours/theirs)
}

// besideSortIndex lets PostgreSQL read all open issues in the page's order, and stop early. It may also keep to its other indexes.
func (q *queries) besideSortIndex() {
	q.exec("CREATE INDEX by_sort ON issues (created_at DESC NULLS LAST, id DESC) INCLUDE (namespace_id, project_id, author_id, confidential) WHERE state_id = 1")
	for title, place := range map[string]gitlab.Place{"the big group": gitlab.InBigGroup, "a quiet group": q.quiet} {
		page := gitlab.NewestOpen(place)
		q.race("with an index on the sort alone, the page of "+title, q.ours.ask(page), q.byPostgres("plain", page.Plain, q.postgres), q.byPostgres("tuned", page.Tuned, q.postgres))
	}
	q.exec("DROP INDEX by_sort")
}

// besideRelease has the questions that should have become faster, and those that no shortcut helps. It starts at one of the projects.
func (q *queries) besideRelease(first int, presets ...*preset) {
	race := func(title string, of func(p *preset) contender) {
		var contenders []contender
		for _, p := range presets {
			contenders = append(contenders, of(p))
		}
		q.race(title, contenders...)
	}
	asking := func(nth func(n int) gitlab.Question) func(*preset) contender {
		return func(p *preset) contender { return varying(func(n int) contender { return p.ask(nth(n)) }) }
	}
	race("the issues by state in a project", asking(func(n int) gitlab.Question { return gitlab.ByState(q.project(first + n)) }))
	race("the page of a project", asking(func(n int) gitlab.Question { return gitlab.NewestOpen(q.project(first + n)) }))
	race("the page of a quiet group", asking(func(int) gitlab.Question { return gitlab.NewestOpen(q.quiet) }))
	race("one issue by its id", func(p *preset) contender {
		byID := gitlab.ByID
		if p == q.released {
			byID = gitlab.ListedByID
		}
		return varying(func(n int) contender { return p.ask(byID(q.id(n))) })
	})

	newest := func(limit int32, filters ...*pb.Filter) *pb.ListRequest {
		return &pb.ListRequest{
			View: "hierarchy_issues", Path: gitlab.BigGroupPath, Viewer: map[string]string{"user_id": fmt.Sprint(gitlab.Guest)},
			OrderBy: []*pb.Order{{Column: "created_at", Descending: true}}, Limit: limit, Filters: filters,
		}
	}
	list := func(p *preset, r *pb.ListRequest) contender {
		return contender{"the API of " + p.title, func() error { _, err := p.api.List(q.b.Context(), r); return err }}
	}
	rare := func(p *preset) contender {
		return varying(func(n int) contender {
			return list(p, newest(20, &pb.Filter{Column: "author_id", Op: pb.Op_OP_IN, Values: []string{fmt.Sprint(4000 + first + n)}}))
		})
	}
	race("a page with a rare filter", rare)

	deep := func(p *preset) contender {
		r := newest(1000)
		r.Columns = []string{"id"}
		for range 10 {
			page, err := p.api.List(q.b.Context(), r)
			q.must(err)
			r.Cursor = page.NextCursor
		}
		r.Limit, r.Columns = 20, nil
		return list(p, r)
	}
	race("the page after 10,000 issues", deep)
}

// grow moves root groups into BigGroup, the largest first, until it has gained so many issues.
func (q *queries) grow(issues int) {
	type root struct {
		ID     int64
		Issues int
	}
	rows, _ := q.postgres.Query(q.b.Context(), `SELECT traversal_ids[1], count(*) FROM issues JOIN namespaces n ON n.id = namespace_id
		WHERE traversal_ids[1] <> $1 GROUP BY 1 ORDER BY 2 DESC`, gitlab.BigGroup) // CollectRows reports its error
	roots, err := pgx.CollectRows(rows, pgx.RowToStructByPos[root])
	q.must(err)
	moved := 0
	for ; moved < issues && len(roots) > 0; roots = roots[1:] {
		q.must(gitlab.Transfer(q.b.Context(), q.postgres, roots[0].ID, gitlab.BigGroup))
		moved += roots[0].Issues
	}
	fmt.Println(moved, "issues have moved into the big group")
}

// compareMoves has each build carry out the same move, while the other is stopped. It ends the release's pipeline.
func (q *queries) compareMoves() {
	q.ours.park()
	q.released.park()
	q.grow(q.rows / 2)
	q.released.catchUp("the move")
	q.released.park()
	q.released.remove()
	q.ours.catchUp("the move")
}

// compareSizes makes the big group five times as large as it was at first.
func (q *queries) compareSizes() {
	q.ours.park()
	q.grow(27 * q.rows / 10)
	q.ours.catchUp("further moves")
	q.settle()
	fmt.Println(q.value("SELECT count() FROM hierarchy_issues FINAL"+inGroup), "issues are in the big group")
	measure := func() { q.raceTuned("the grown group", gitlab.NewestOpen(gitlab.InBigGroup)) }
	q.underWrites(measure)
	q.ours.wait(q.ours.services...)
	fmt.Println("WITHOUT WRITES")
	measure()
}
