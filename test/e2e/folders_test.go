package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

// TestFolders replicates a tree that was not made for us: the Go toolchain's. A folder's key is its first path, slashes and all.
func TestFolders(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, "")
	root, err := exec.Command("go", "env", "GOROOT").Output()
	p.must(err)
	rows := map[bool][][]any{}
	p.must(fs.WalkDir(os.DirFS(strings.TrimSpace(string(root))), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil {
			rows[entry.IsDir()] = append(rows[entry.IsDir()], []any{name, path.Dir(name)})
		}
		return err
	}))
	p.in(application, "CREATE TABLE folders (id text PRIMARY KEY, parent text); CREATE TABLE files (LIKE folders INCLUDING ALL)")
	for isDir, table := range map[bool]string{true: "folders", false: "files"} {
		_, err := p.session(application).CopyFrom(t.Context(), pgx.Identifier{table}, []string{"id", "parent"}, pgx.CopyFromRows(rows[isDir]))
		p.must(err)
	}
	p.in(application, "UPDATE folders SET parent = NULL WHERE id = '.'")
	p.configure("tables: [{name: folders}, {name: files}]\nhierarchy: {table: folders, parent: parent, views: [{name: filed, table: files, namespace: parent}]}")

	const ways = `WITH RECURSIVE segments AS (SELECT *, replace(replace(id, '%', '%25'), '/', '%2F') || '/' AS segment FROM folders),
		way AS (SELECT id, segment AS path, 1 AS depth FROM segments WHERE parent IS NULL
			UNION ALL SELECT s.id, way.path || segment, depth + 1 FROM segments s JOIN way ON s.parent = way.id WHERE depth < 256) `
	same := func(orphans bool) step {
		return all(wait, equal("filed", ways+"SELECT f.*, coalesce(path, '0/') AS traversal_path FROM files f LEFT JOIN way ON way.id = f.parent"),
			chIs("SELECT toString(toBool(count())) FROM {name}.filed FINAL WHERE traversal_path = '0/'", map[bool]string{true: "true", false: "false"}[orphans]))
	}
	all(
		start("run"), same(false),
		sql("UPDATE folders SET parent = 'src/net/http' WHERE id = 'src/crypto'; UPDATE folders SET parent = NULL WHERE id = 'src/go'",
			"UPDATE folders SET parent = 'src/crypto/tls' WHERE parent = 'src/internal' AND hashtext(id) % 2 = 0"), same(false),
		func(p *pipeline) {
			below := p.pgValue(ways + "SELECT count(*) FROM files f JOIN way ON way.id = f.parent WHERE starts_with(path, './src/src%2Fnet/')")
			replies("Count", `{"view": "filed", "namespaceId": "src/net"}`, `"count":"`+below+`"`)(p)
		},
		// A cycle, a missing parent, and a chain that ends past the limit of depth.
		sql("UPDATE folders SET parent = 'src/crypto/tls' WHERE id = 'src/net'", "DELETE FROM folders WHERE id = 'src/encoding'",
			"INSERT INTO folders SELECT i, coalesce(nullif(i - 1, 0)::text, '.') FROM generate_series(1, 300) i; INSERT INTO files SELECT 'in ' || i, i FROM generate_series(1, 300) i"), same(true),
		sql("UPDATE folders SET parent = 'src' WHERE id = 'src/net'", "INSERT INTO folders VALUES ('src/encoding', 'src/go')", "UPDATE folders SET parent = 'src' WHERE id = '200'"), same(false),
	)(p)
	t.Logf("%d folders and %d files", len(rows[true]), len(rows[false]))
}
