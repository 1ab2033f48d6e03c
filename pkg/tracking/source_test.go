package tracking

import (
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/postgres"
)

// source is a table whose methods change the catalog as PostgreSQL's DDL does, beside what is tracked of it.
type source struct {
	postgres.Relation
	types map[uint32]postgres.Type
	rules config.Table
	table Table
	clock event.Version
}

const enumOID = 90000

// newSource creates a table with a key id and the given text columns.
func newSource(names ...string) *source {
	s := &source{
		Relation: postgres.Relation{
			OID: 100, Schema: "public", Table: "t", Kind: "r", PrimaryKey: []string{"id"},
			Leaves: []postgres.Leaf{{OID: 100, Logged: true, Identity: []string{"id"}, Missing: map[string][]byte{}}},
		},
		types: map[uint32]postgres.Type{enumOID: {Enum: true, Spelling: []string{"1 open"}}},
		table: Table{Name: "public.t"},
	}
	s.add("id", pgtype.Int4OID).NotNull = true
	for _, name := range names {
		s.add(name, pgtype.TextOID)
	}
	return s
}

func (s *source) next() event.Version { s.clock++; return s.clock }

func (s *source) evolve() error {
	return s.table.Evolve(s.rules, &postgres.Catalog{Now: event.Time(s.next()), Version: 150000, Types: s.types}, &s.Relation, s.next)
}

// restart turns nil lists into empty ones, as storing the checkpoint does.
func (s *source) restart() {
	s.table.Listed = append([]config.ColumnName{}, s.table.Listed...)
	for i, c := range s.table.Schema.Columns {
		s.table.Schema.Columns[i].Former = append([]string{}, c.Former...)
	}
}

func (s *source) index(name string) int {
	return slices.IndexFunc(s.Attributes, func(a postgres.Attribute) bool { return a.Name == name })
}

func (s *source) alter(name string) *postgres.Attribute {
	a := &s.Attributes[s.index(name)]
	a.Written = fmt.Sprint(s.next())
	return a
}

func (s *source) add(name string, oid uint32) *postgres.Attribute {
	s.Slots++
	s.Attributes = append(s.Attributes, postgres.Attribute{Number: s.Slots, Name: name, Type: oid, Modifier: -1})
	a := s.alter(name)
	s.Written = a.Written
	return a
}

func (s *source) addDefault(name string, oid uint32, text string) {
	s.add(name, oid).NotNull, s.Leaves[0].Missing[name] = true, []byte(text)
}

func (s *source) drop(name string) {
	s.Attributes = slices.Delete(s.Attributes, s.index(name), s.index(name)+1)
}

func (s *source) rename(from, to string) { s.alter(from).Name = to }
func (s *source) swap(a, b string)       { s.rename(a, "-"); s.rename(b, a); s.rename("-", b) }
func (s *source) rewrite()               { s.Leaves[0].File++; clear(s.Leaves[0].Missing) }

// layout returns a Relation message's columns, and the numbers that it does not tell.
func (s *source) layout() (layout []*pglogrepl.RelationMessageColumn, numbers []int) {
	for _, a := range s.Attributes {
		if a.Generated != "" {
			continue
		}
		c := &pglogrepl.RelationMessageColumn{Name: a.Name, DataType: a.Type}
		if a.Name == "id" {
			c.Flags = 1
		}
		layout, numbers = append(layout, c), append(numbers, a.Number)
	}
	return layout, numbers
}
