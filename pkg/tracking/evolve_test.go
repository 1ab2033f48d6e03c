package tracking

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"treeline/pkg/config"
	"treeline/pkg/postgres"
)

// read takes a reading, and ends the load that it asks for.
func (s *source) read(t *testing.T) (outcome string) {
	t.Helper()
	before := s.table.Schema
	if err := s.evolve(); err != nil {
		t.Fatal(err)
	}
	if s.table.Schema.Epoch != before.Epoch {
		outcome = "epoch "
	} else if s.table.Schema.Revision != before.Revision {
		outcome = "revision "
	}
	if len(s.table.Load.Leaves) > 0 {
		outcome += fmt.Sprint("load ", s.table.Load.Leaves)
	} else if s.table.Load.Wanted {
		outcome += "reload"
	}
	s.table.Load = Load{}
	return strings.TrimSpace(outcome)
}

// published lists each column as name:id, with the value of older rows if there is one.
func (s *source) published() string {
	var list []string
	for _, c := range s.table.Schema.Columns {
		if list = append(list, fmt.Sprintf("%s:%d", c.Name, c.ID)); c.Missing != nil {
			list[len(list)-1] += "=" + string(c.Type.AppendText(nil, c.Missing))
		}
	}
	return strings.Join(list, " ")
}

func TestEvolve(t *testing.T) {
	const same = "id:1 v:2 state:3"
	for name, c := range map[string]struct {
		ddl              func(*source)
		outcome, columns string
	}{
		"nothing":          {func(*source) {}, "", same},
		"restart":          {(*source).restart, "", same},
		"vacuum full":      {(*source).rewrite, "", same},
		"set default":      {func(s *source) { s.alter("v").Default = 7 }, "", same},
		"set not null":     {func(s *source) { s.alter("v").NotNull = true }, "", same},
		"text to varchar":  {func(s *source) { s.alter("v").Type = pgtype.VarcharOID }, "", same},
		"add a label":      {func(s *source) { s.types[enumOID] = postgres.Type{Enum: true, Spelling: []string{"1 open", "2 shut"}} }, "", same},
		"rename a label":   {func(s *source) { s.types[enumOID] = postgres.Type{Enum: true, Spelling: []string{"1 opened"}} }, "reload", same},
		"retype using":     {func(s *source) { s.alter("v"); s.rewrite() }, "reload", same},
		"text to jsonb":    {func(s *source) { s.alter("v").Type = pgtype.JSONBOID }, "revision reload", same},
		"text to integer":  {func(s *source) { s.alter("v").Type = pgtype.Int4OID; s.rewrite() }, "epoch reload", same},
		"widen the key":    {func(s *source) { s.alter("id").Type = pgtype.Int8OID; s.rewrite() }, "epoch reload", same},
		"another key":      {func(s *source) { s.PrimaryKey, s.Leaves[0].Identity = []string{"v"}, []string{"v"} }, "epoch reload", same},
		"create again":     {func(s *source) { s.OID++; s.Leaves[0].OID++ }, "epoch reload", "id:4 v:5 state:6"},
		"rename":           {func(s *source) { s.rename("v", "label") }, "revision", "id:1 label:2 state:3"},
		"swap":             {func(s *source) { s.swap("v", "state") }, "revision", "id:1 state:2 v:3"},
		"drop":             {func(s *source) { s.drop("v") }, "revision", "id:1 state:3"},
		"drop and add":     {func(s *source) { s.drop("v"); s.add("v", pgtype.TextOID) }, "revision", "id:1 state:3 v:4"},
		"constant default": {func(s *source) { s.addDefault("n", pgtype.Int4OID, "3") }, "revision", same + " n:4=3"},
		"distant default":  {func(s *source) { s.addDefault("n", pgtype.DateOID, "9999-12-31") }, "revision", same + " n:4=9999-12-31"},
		"inexact default":  {func(s *source) { s.addDefault("n", pgtype.DateOID, "infinity") }, "revision reload", same + " n:4"},
		"volatile default": {func(s *source) { s.add("n", pgtype.UUIDOID); s.rewrite() }, "revision reload", same + " n:4"},
		"generated":        {func(s *source) { s.add("n", pgtype.Int4OID).Generated = "v" }, "revision reload", same + " n:4"},
		"override":         {func(s *source) { s.rules.Types = map[config.ColumnName]string{"v": "UUID"} }, "epoch reload", same},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSource("v")
			s.add("state", enumOID)
			if got := s.read(t); got != "epoch reload" {
				t.Fatalf("the first reading gives %q", got)
			}
			c.ddl(s)
			if got := s.read(t); got != c.outcome || s.published() != c.columns {
				t.Errorf("got %q with %s, want %q with %s", got, s.published(), c.outcome, c.columns)
			}
			if got := s.read(t); got != "" {
				t.Errorf("the same reading again gives %q", got)
			}
		})
	}
}

func TestEvolvePartitions(t *testing.T) {
	s := newSource()
	s.Kind = "p"
	s.read(t)
	for i, step := range []struct {
		ddl  func()
		want string
	}{
		{func() { s.Leaves = append(s.Leaves, postgres.Leaf{OID: 101, Logged: true, Full: true}) }, "load [101]"},
		{func() { s.Leaves[1].File++ }, "reload"},
		{func() { s.Leaves[1].Attached = "again" }, "reload"},
		{func() { s.Leaves = s.Leaves[:1] }, "reload"},
	} {
		step.ddl()
		if got := s.read(t); got != step.want {
			t.Errorf("step %d: got %q, want %q", i, got, step.want)
		}
	}
}

func TestExcludedColumnsStayHome(t *testing.T) {
	type steps = []func(*source)
	var (
		rename  = func(from, to string) func(*source) { return func(s *source) { s.rename(from, to) } }
		drop    = func(name string) func(*source) { return func(s *source) { s.drop(name) } }
		add     = func(name string) func(*source) { return func(s *source) { s.add(name, pgtype.TextOID) } }
		swap    = func(s *source) { s.swap("v", "secret") }
		again   = func(s *source) { s.OID++ }
		exclude = config.Table{Exclude: []config.ColumnName{"secret"}}
		list    = config.Table{Columns: []config.ColumnName{"id", "v"}}
	)
	for name, c := range map[string]struct {
		rules config.Table
		steps steps
		want  string
	}{
		"renamed twice":           {exclude, steps{rename("secret", "a"), rename("a", "b")}, "id:1 v:2"},
		"swapped":                 {exclude, steps{swap}, "id:1"},
		"dropped and added":       {exclude, steps{drop("secret"), add("secret")}, "id:1 v:2"},
		"renamed, then a new one": {exclude, steps{rename("secret", "old"), add("secret")}, "id:1 v:2"},
		"renamed, table copied":   {exclude, steps{rename("secret", "a"), again}, "id:3 v:4"},
		"no longer excluded":      {exclude, steps{func(s *source) { s.rules.Exclude = nil }}, "id:1 v:2 secret:3"},
		"list replaces exclude":   {exclude, steps{func(s *source) { s.restart(); s.rules = list }}, "id:1 v:2"},
		"list: added":             {list, steps{add("token")}, "id:1 v:2"},
		"list: renamed":           {list, steps{rename("v", "w")}, "id:1 w:2"},
		"list: migration":         {list, steps{add("v_new"), drop("v"), rename("v_new", "v")}, "id:1 v:3"},
		"list: extended":          {list, steps{func(s *source) { s.rules.Columns = []config.ColumnName{"id", "v", "secret"} }}, "id:1 v:2 secret:3"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSource("v", "secret")
			s.rules = c.rules
			s.read(t)
			for _, step := range c.steps {
				step(s)
				s.read(t)
			}
			if s.read(t); s.published() != c.want {
				t.Errorf("got %s, want %s", s.published(), c.want)
			}
		})
	}
}

func TestEvolveRefuses(t *testing.T) {
	for want, ddl := range map[string]func(*source){
		"has no column secert":    func(s *source) { s.rules.Exclude = []config.ColumnName{"secert"} },
		"column id is in the key": func(s *source) { s.rules.Exclude = []config.ColumnName{"id"} },
		"has no primary key":      func(s *source) { s.PrimaryKey, s.Leaves[0].Identity = nil, nil },
		"column _siphon_deleted":  func(s *source) { s.rename("v", "_siphon_deleted") },
	} {
		s := newSource("v")
		s.read(t)
		ddl(s)
		if err := s.evolve(); err == nil || !strings.Contains(err.Error(), want) || s.published() != "id:1 v:2" {
			t.Errorf("got %v with %s, want %q", err, s.published(), want)
		}
	}
}
