package tracking

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"treeline/pkg/config"
)

func names(list string) (all []config.ColumnName) {
	for name := range strings.FieldsSeq(list) {
		all = append(all, config.ColumnName(name))
	}
	return all
}

func TestNamedAfter(t *testing.T) {
	for twin, want := range map[string]bool{
		"author_id_convert_to_bigint": true, "author_id_big": true, "new_author_id": true, "author_big": true, "Author_ID64": true,
		"author_id": false, "author_id_secret": false, "author_newsletter": false, "salary_big": false, "big": false,
	} {
		if got := NamedAfter(twin, "author_id"); got != want {
			t.Errorf("%s: got %t", twin, got)
		}
	}
}

// perform carries out a script of changes, with a reading at each semicolon, and returns the last one's outcome.
func (s *source) perform(t *testing.T, script string) (outcome string) {
	t.Helper()
	for changes := range strings.SplitSeq(script, ";") {
		for change := range strings.SplitSeq(changes, ",") {
			switch words := strings.Fields(change); words[0] {
			case "add":
				s.add(words[1], map[string]uint32{"bigint": pgtype.Int8OID, "text": pgtype.TextOID}[words[2]])
			case "drop":
				s.drop(words[1])
			case "rename":
				s.rename(words[1], words[2])
			case "swap":
				s.swap(words[1], words[2])
			}
		}
		outcome = s.read(t)
	}
	return outcome
}

func TestTwins(t *testing.T) {
	const rebuild = "epoch reload"
	list := config.Table{Columns: names("id n v")}
	for _, c := range []struct {
		rules                    config.Table
		script, outcome, columns string
	}{
		{list, "add n_big bigint; swap n n_big", rebuild, "id:1 n_big:2 v:3 n:4"},
		{list, "add n_big bigint; swap n n_big; drop n_big", "revision", "id:1 v:3 n:4"},
		{list, "add n_big bigint; swap n n_big; drop n_big, add n_big bigint", rebuild, "id:1 v:3 n:4 n_big:5"},
		{list, "add n_big bigint; swap n n_big; swap n n_big", rebuild, "id:1 n:2 v:3 n_big:4"},
		{list, "add n_big bigint; drop n; rename n_big n", rebuild, "id:1 v:3 n:4"},
		{list, "add v_new text; drop v, rename v_new v", rebuild, "id:1 n:2 v:4"},
		{list, "add x text; add other bigint; swap n other", rebuild, "id:1 other:2 v:3 n:4"},
		{list, "add x text; add n_big bigint, swap n n_big, drop n_big", rebuild, "id:1 v:3 n:4"},
		{list, "add x text; add v_new text, swap v v_new, drop v_new", rebuild, "id:1 n:2 v:4"},
		{list, "add x text; drop v, add v text", "revision", "id:1 n:2 v:4"},
		{list, "add m_big bigint; rename n m; swap m m_big; drop m_big", "revision", "id:1 v:3 m:4"},
		{config.Table{}, "add n_big bigint; swap n n_big", rebuild, "id:1 n_big:2 v:3 n:4"},
		{config.Table{Exclude: names("n_convert_to_bigint")}, "add n_convert_to_bigint bigint; swap n n_convert_to_bigint", rebuild, "id:1 v:3 n:4"},
		{config.Table{Exclude: names("m_big")}, "add m_big bigint; rename m_big m", "", "id:1 n:2 v:3"},
		{config.Table{Exclude: names("n")}, "add n_convert_to_bigint bigint", "", "id:1 v:2"},
		{config.Table{Exclude: names("n")}, "rename n m, add n text; add m_big bigint; drop m; rename m_big m", "", "id:1 v:2"},
		{config.Table{Exclude: names("v")}, "add v_new text", "revision", "id:1 n:2 v_new:3"},
	} {
		t.Run(c.script, func(t *testing.T) {
			s := newSource()
			s.add("n", pgtype.Int4OID)
			s.add("v", pgtype.TextOID)
			s.rules, s.table.Accepted = c.rules, c.rules.Exclude
			s.read(t)
			if got := s.perform(t, c.script); got != c.outcome || s.published() != c.columns {
				t.Errorf("got %q with %s, want %q with %s", got, s.published(), c.outcome, c.columns)
			}
			if got := s.read(t); got != "" || s.published() != c.columns {
				t.Errorf("the same reading again gives %q with %s", got, s.published())
			}
		})
	}
}

func TestSecretTakesAListedName(t *testing.T) {
	for name, c := range map[string]struct {
		remedy func(*source)
		want   string
	}{
		"publish it":    {func(s *source) { s.rules.Columns = names("id v secret") }, "id:1 secret:2 v:3"},
		"rename it":     {func(s *source) { s.swap("v", "secret") }, "id:1 v:2"},
		"unlist it":     {func(s *source) { s.rules.Columns = names("id") }, "id:1"},
		"list the rest": {func(s *source) { s.rules.Columns = names("id secret") }, "id:1 secret:2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSource("v", "secret")
			s.rules.Columns = names("id v")
			s.read(t)
			s.perform(t, "rename secret v_new; rename v_new secret") // a twin's name does not make it one
			s.swap("v", "secret")
			for range 2 {
				if err := s.evolve(); err == nil || !strings.Contains(err.Error(), "has taken the listed name v") || s.published() != "id:1 v:2" {
					t.Fatalf("got %v with %s", err, s.published())
				}
			}
			c.remedy(s)
			if s.read(t); s.published() != c.want {
				t.Errorf("got %s, want %s", s.published(), c.want)
			}
		})
	}
}

func TestExcludedTwinTakesAPublishedName(t *testing.T) {
	for exclude, want := range map[string]string{"": "id:1 v_new:2 v:3", "v_new v": "id:1"} {
		s := newSource("v", "v_new")
		s.rules.Exclude = names("v_new")
		s.read(t)
		s.swap("v", "v_new")
		for range 2 {
			if err := s.evolve(); err == nil || !strings.Contains(err.Error(), "remove v_new from exclude") {
				t.Fatalf("got %v", err)
			}
		}
		s.rules.Exclude = names(exclude)
		if s.read(t); s.published() != want {
			t.Errorf("excluding %q: got %s, want %s", exclude, s.published(), want)
		}
	}
}

// A checkpoint may hold a twin that is withheld although it has had the listed name for long.
func TestWithheldTwinIsTakenUp(t *testing.T) {
	s := newSource("n")
	s.rules.Columns = names("id n")
	s.read(t)
	s.table.Schema.Columns = s.table.Schema.Columns[:1]
	s.table.Attributes[1] = Attribute{Number: 2, Names: []string{"n_big", "n"}, Withheld: true}
	if got := s.read(t); got != "epoch reload" || s.published() != "id:1 n:3" {
		t.Errorf("got %q with %s", got, s.published())
	}
}
