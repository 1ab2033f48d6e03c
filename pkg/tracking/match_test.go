package tracking

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
)

// randomDDL draws on few names and one type, so that neither can tell columns apart.
func (s *source) randomDDL(r *rand.Rand) {
	name, other := string(rune('a'+r.IntN(5))), string(rune('a'+r.IntN(5)))
	switch n := r.IntN(5); {
	case s.index(name) < 0:
		s.add(name, pgtype.TextOID)
	case n == 0:
		s.drop(name)
	case n == 1:
		s.alter(name).Generated = ""
	case s.index(other) < 0:
		s.rename(name, other)
	case name != other:
		s.swap(name, other)
	}
}

func TestMatchNeverGivesAnotherColumnsPlace(t *testing.T) {
	for seed := range uint64(5000) {
		r := rand.New(rand.NewPCG(seed, 1))
		s := newSource("a", "b", "c")
		if r.IntN(3) == 0 {
			s.alter("b").Generated = "s"
		}
		migrate := func() {
			for range r.IntN(4) {
				if s.randomDDL(r); r.IntN(3) == 0 {
					s.read(t)
				}
			}
		}
		migrate()
		s.read(t)
		s.table.Floor = s.table.NextFloor()
		migrate()
		layout, numbers := s.layout()
		slots := s.Slots
		migrate()
		s.read(t)

		places := s.table.Match(layout, false)
		if places == nil {
			t.Fatalf("seed %d: the key, which never changed, was not found", seed)
		}
		for i, place := range places {
			a := s.table.Attribute(s.table.Schema.Columns[i].ID)
			if place >= 0 && numbers[place] != a.Number || place == NotYetAdded && a.Number <= slots {
				t.Fatalf("seed %d: column %+v has place %d in a row of columns %v", seed, a, place, numbers)
			}
		}
	}
}

func TestMatch(t *testing.T) {
	nothing := func(*source) {}
	add := func(s *source) { s.add("c", pgtype.TextOID) }
	for name, c := range map[string]struct {
		beforeRow, afterRow func(*source)
		want                []int
	}{
		"no change":     {nothing, nothing, []int{0, 1, 2}},
		"added before":  {add, nothing, []int{0, 1, 2, 3}},
		"added after":   {nothing, add, []int{0, 1, 2, NotYetAdded}},
		"dropped after": {nothing, func(s *source) { s.drop("a") }, []int{0, 2}},
		"renamed after": {nothing, func(s *source) { s.rename("a", "z") }, []int{0, 1, 2}},
		"retyped after": {nothing, func(s *source) { s.alter("a").Type = pgtype.Int4OID }, []int{0, ReadByKey, 2}},
		"drop and add":  {nothing, func(s *source) { s.drop("a"); add(s) }, []int{0, ReadByKey, ReadByKey}},
		"key retyped":   {nothing, func(s *source) { s.alter("id").Type = pgtype.Int8OID }, nil},
		"another key":   {nothing, func(s *source) { s.PrimaryKey, s.Leaves[0].Identity = []string{"a"}, []string{"a"} }, nil},
		"created again": {nothing, func(s *source) { s.OID++ }, nil},
		"generated for a while": {
			func(s *source) { s.add("g", pgtype.TextOID).Generated = "s"; add(s) },
			func(s *source) { s.alter("g").Generated = ""; s.rename("c", "secret") },
			[]int{0, 1, 2, ReadByKey, ReadByKey},
		},
	} {
		s := newSource("a", "b")
		s.read(t)
		s.table.Floor = s.table.NextFloor()
		c.beforeRow(s)
		layout, _ := s.layout()
		c.afterRow(s)
		s.read(t)
		if got := s.table.Match(layout, false); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
