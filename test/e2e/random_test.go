package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"
)

// mixer makes random statements that are valid for t as it stands. Its key is id, and its secret is in the column named secret.
type mixer struct {
	*rand.Rand
	columns []mixedColumn
	secret  string
	names   int
	last    int // the highest key given
}

type mixedColumn struct{ name, kind string }

// mixedKinds gives an expression for each type, by the row's id.
var mixedKinds = []struct{ kind, constant, value string }{
	{"int", "7", "(random() * 1000)::int"},
	{"bigint", "-1", "id::bigint << 33"},
	{"text", "'constant'", "CASE WHEN id % 9 = 0 THEN " + noise("200") + " ELSE md5(random()::text) END"},
	{"numeric(12, 2)", "1.5", "random() * 100"},
	{"timestamptz", "now()", "clock_timestamp()"},
	{"int[]", "'{1,NULL}'", "ARRAY[id % 100, NULL]"},
}

func (m *mixer) name() string { m.names++; return "c" + strconv.Itoa(m.names) }

func (m *mixer) change() string {
	some := fmt.Sprintf(" WHERE id %% 7 = %d", m.IntN(7))
	switch n := m.IntN(10); {
	case n < 3 || len(m.columns) == 0:
		m.last += 20
		return fmt.Sprintf("INSERT INTO t (id) SELECT generate_series(%d, %d)", m.last-19, m.last)
	case n < 8:
		c := m.columns[m.IntN(len(m.columns))]
		i := slices.IndexFunc(mixedKinds, func(k struct{ kind, constant, value string }) bool { return k.kind == c.kind })
		return "UPDATE t SET " + c.name + " = " + []string{mixedKinds[i].value, mixedKinds[i].value, "NULL"}[m.IntN(3)] + some
	case n == 8:
		m.last++
		return fmt.Sprintf("UPDATE t SET id = %d WHERE id = (SELECT min(id) FROM t%s)", m.last, some)
	}
	return "DELETE FROM t" + some + " AND id % 3 = 0"
}

func (m *mixer) migration() string {
	k, n := mixedKinds[m.IntN(len(mixedKinds))], m.IntN(16)
	if n < 4 || len(m.columns) < 2 {
		c := mixedColumn{m.name(), k.kind}
		m.columns = append(m.columns, c)
		return "ALTER TABLE t ADD " + c.name + " " + k.kind + []string{"", " DEFAULT " + k.constant, " DEFAULT CASE WHEN random() < 2 THEN " + k.constant + "::" + k.kind + " END"}[m.IntN(3)]
	}
	i := m.IntN(len(m.columns))
	c, was := &m.columns[i], m.columns[i].name
	switch n {
	case 4, 5:
		m.columns = slices.Delete(m.columns, i, i+1)
		return "ALTER TABLE t DROP " + was
	case 6:
		m.columns = append(slices.Delete(m.columns, i, i+1), mixedColumn{was, k.kind})
		return "ALTER TABLE t DROP " + was + "; ALTER TABLE t ADD " + was + " " + k.kind
	case 7, 8:
		c.name = m.name()
		return "ALTER TABLE t RENAME " + was + " TO " + c.name
	case 9: // the secret takes a published column's name
		c.name = m.name()
		secret := m.secret
		m.secret = was
		return "ALTER TABLE t RENAME " + was + " TO " + c.name + "; ALTER TABLE t RENAME " + secret + " TO " + was
	case 10, 11:
		c.kind = k.kind
		return "ALTER TABLE t ALTER " + was + " DROP DEFAULT, ALTER " + was + " TYPE " + k.kind + " USING " + k.constant + "::" + k.kind
	case 12:
		return "ALTER TABLE t ALTER id TYPE " + []string{"int", "bigint"}[m.IntN(2)]
	case 13:
		return "ALTER TABLE t REPLICA IDENTITY " + []string{"FULL", "DEFAULT"}[m.IntN(2)]
	case 14:
		return "TRUNCATE t; " + m.change() + "; INSERT INTO t (id) VALUES (0)"
	}
	return "CLUSTER t USING t_pkey"
}

func randomMix(seed uint64) scenario {
	compare := all(withoutSecret, equalMixedView)
	return scenario{
		name: "seed " + strconv.FormatUint(seed, 10), services: separate, compare: all(compare, secretStaysHome),
		before: "CREATE TABLE t (id int PRIMARY KEY, token text DEFAULT '" + secret + "', home int DEFAULT 1); INSERT INTO t VALUES (0);" +
			"CREATE TABLE namespaces (id int PRIMARY KEY, parent int); INSERT INTO namespaces VALUES (1, NULL), (2, NULL)",
		settings: "tables: [{name: t, exclude: [token]}, {name: namespaces}]\nhierarchy: {table: namespaces, parent: parent, views: [{name: items, table: t, namespace: home}]}",
		steps: []step{func(p *pipeline) {
			m := &mixer{Rand: rand.New(rand.NewPCG(seed, 0)), secret: "token"}
			for i := range 200 {
				statement := m.change()
				switch n := m.IntN(40); {
				case n < 8:
					statement += "; " + m.migration() + "; " + m.change()
				case n < 10:
					statement += "; UPDATE namespaces SET parent = CASE WHEN parent IS NULL THEN 2 END WHERE id = 1"
				case n < 13 && p.services["producer"] == nil:
					p.start("producer")
				case n == 13 && p.services["producer"] != nil:
					[]func(string){p.stop, p.kill}[m.IntN(2)]("producer")
				}
				p.in(application, statement)
				time.Sleep(time.Duration(m.IntN(60)) * time.Millisecond)
				if i%50 == 49 {
					if p.services["producer"] == nil {
						p.start("producer")
					}
					all(wait, compare)(p)
				}
			}
		}},
	}
}

func equalMixedView(p *pipeline) {
	p.equal("items", "SELECT t.*, coalesce(parent || '/', '') || '1/' AS traversal_path FROM t, namespaces WHERE namespaces.id = 1", p.secretColumns()...)
}

// TestRandomMix takes the number of seeds from TREELINE_SEEDS.
func TestRandomMix(t *testing.T) {
	seeds, err := strconv.ParseUint(os.Getenv("TREELINE_SEEDS"), 10, 64)
	if err != nil {
		seeds = 3
	}
	var scenarios []scenario
	for seed := range seeds {
		scenarios = append(scenarios, randomMix(seed))
	}
	runScenarios(t, scenarios)
}
