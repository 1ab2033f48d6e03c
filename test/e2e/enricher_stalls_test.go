package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

const (
	notesSchema = `CREATE TABLE groups (id int PRIMARY KEY, parent int); INSERT INTO groups VALUES (1, NULL), (2, NULL), (3, 1);
		CREATE TABLE authors (id int PRIMARY KEY, name text); INSERT INTO authors VALUES (1, 'Ada'), (2, 'Bo');
		CREATE TABLE t (id int PRIMARY KEY, home int, author int, v text); INSERT INTO t VALUES (7, 3, 1, 'seven'), (8, 3, 2, 'eight');
		CREATE TABLE tags (id serial PRIMARY KEY, note int, tag text); INSERT INTO tags (note, tag) VALUES (7, 'first');`
	notesView = `tables: [{name: groups}, {name: authors}, {name: t}, {name: tags}]
hierarchy:
  table: groups
  parent: parent
  views:
    - name: notes
      table: t
      namespace: home
      arrays: {tags: {table: tags, parent: note, value: tag}}
      lookups: {author_name: {table: authors, from: author, value: name}}
`
)

var notesAreEqual = equal("notes", `SELECT concat(g.parent || '/', g.id, '/') AS traversal_path, t.*,
	ARRAY(SELECT DISTINCT tag COLLATE "C" FROM tags WHERE note = t.id ORDER BY 1) AS tags, (SELECT name FROM authors WHERE id = t.author) AS author_name
	FROM t JOIN groups g ON g.id = t.home`)

// tagHeavily gives a note 6 MB of tags.
func tagHeavily(note int) step {
	return sql(fmt.Sprintf("INSERT INTO tags (note, tag) SELECT %d, repeat(md5(n::text), 25) FROM generate_series(1, 7500) n", note))
}

func TestOversizedViewRows(t *testing.T) {
	const seven = "SELECT (traversal_path, v, tags) FROM {name}.notes FINAL WHERE id = 7"
	setAside := all(
		stuck("view notes has 1 row set aside", "raise max_row_bytes", "id=7"),
		shows("enricher/set_aside", "view notes has 1 row set aside", "`treeline wait` lists the keys"),
		exports("run", `treeline_rows_set_aside{table="notes"} 1`), neverSays("run", "id=7"), neverLogs("id=7"),
	)
	runScenarios(t, []scenario{
		{
			name: "a huge array", before: notesSchema, settings: "max_row_bytes: 1024\n" + notesView, compare: notesAreEqual,
			steps: []step{
				tagHeavily(99), wait, // There is no such note.
				sql("DELETE FROM tags WHERE note = 99"), tagHeavily(7), setAside,
				sql("UPDATE t SET v = 'changed'", "UPDATE groups SET parent = 2 WHERE id = 3"),
				untilCH("SELECT count() FROM {name}.notes FINAL WHERE id = 8 AND v = 'changed' AND traversal_path = '2/3/'"),
				stopped(), setAside, chIs(seven, "('1/3/','seven',['first'])"),
				sql("DELETE FROM tags WHERE id % 100 > 1"), recovered, notesAreEqual,
				tagHeavily(7), setAside, sql("DELETE FROM t WHERE id = 7"), recovered,
			},
		},
		{
			name: "a huge lookup", before: notesSchema, settings: "max_row_bytes: 6000000\n" + notesView, compare: notesAreEqual,
			steps: []step{
				sql("UPDATE t SET v = repeat('v', 5500000) WHERE id = 7"), wait,
				sql("UPDATE authors SET name = repeat('n', 5500000) WHERE id = 1"), setAside,
				sql("UPDATE authors SET name = 'Cy' WHERE id = 1"), recovered, notesAreEqual,
				sql("UPDATE authors SET name = repeat('n', 5500000) WHERE id = 1"), setAside,
				reconfigure("max_row_bytes: 9000000\n" + notesView), recovered,
			},
		},
	})
}

// limitFiles keeps the running enricher's files under a size, which to it is much like a full disk. Its log has to fit too.
func limitFiles(bytes string) step {
	return func(p *pipeline) {
		output, err := exec.Command("prlimit", "--pid", fmt.Sprint(p.services["enricher"].PID()), "--fsize="+bytes+":").CombinedOutput()
		if err != nil {
			p.Fatalf("prlimit: %v: %s", err, output)
		}
	}
}

func TestFullStateDir(t *testing.T) {
	if _, err := exec.LookPath("prlimit"); err != nil {
		t.Skip("this needs prlimit, from Linux's util-linux")
	}
	// Each call writes more than the store keeps in memory before it writes a file.
	fill := func(first int) step {
		return all(
			limitFiles("200000"),
			sql(fmt.Sprintf("INSERT INTO t SELECT n, 3, 1, repeat(md5(n::text), 50) FROM generate_series(%d, %[1]d + 15000) n", first)),
			shows("enricher/setup", "state_dir", "is full: file too large", "make room there"),
			stuck("state_dir", "is full"),
		)
	}
	logsLittle := func(p *pipeline) {
		if log := p.logOf("enricher"); strings.Count(log, "file too large") > 10 {
			p.Fatalf("the log is flooded:\n%s", log)
		}
	}
	runScenarios(t, []scenario{
		{
			name: "room comes back", before: notesSchema, settings: notesView, services: separate, compare: notesAreEqual,
			steps: []step{fill(100), logsLittle, limitFiles("unlimited"), recovered, notesAreEqual, stop("enricher"), start("enricher"), sql("UPDATE groups SET parent = 2 WHERE id = 3")},
		},
		{
			name: "the process can be stopped", before: notesSchema, settings: notesView, services: separate, compare: notesAreEqual,
			steps: []step{fill(100), stop("enricher"), start("enricher"), recovered, sql("UPDATE groups SET parent = 2 WHERE id = 3")},
		},
	})
}
