package postgres

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"treeline/pkg/config"
)

// Selection is some columns of a table, as a reading of the catalog had them. It gives the parts of a query for them.
//
// A query names its columns, and a name may since have passed to another column, an excluded one perhaps.
// So no row of its result may be used unless Matches accepts the result's description.
type Selection struct {
	Catalog    *Catalog
	Relation   *Relation
	Attributes []Attribute
}

// From names the table as t, without the tables that merely inherit from it.
func (s Selection) From() string {
	if s.Relation.Partitioned() {
		return s.Relation.Name().SQL() + " AS t"
	}
	return "ONLY " + s.Relation.Name().SQL() + " AS t"
}

// Names lists the columns of t.
func (s Selection) Names() string {
	names := make([]string, len(s.Attributes))
	for i, a := range s.Attributes {
		names[i] = "t." + config.Quote(a.Name)
	}
	return strings.Join(names, ", ")
}

// Parameters lists a parameter of each column's type, after those already used.
func (s Selection) Parameters(used int) string {
	casts := make([]string, len(s.Attributes))
	for i, a := range s.Attributes {
		casts[i] = fmt.Sprintf("$%d::%s", used+i+1, a.TypeName)
	}
	return strings.Join(casts, ", ")
}

// Matches reports whether a result's first fields are the selected columns, with the types that they had.
// A query that has failed has no fields, and matches.
func (s Selection) Matches(fields []pgconn.FieldDescription) bool {
	for i, field := range fields[:min(len(fields), len(s.Attributes))] {
		a := s.Attributes[i]
		if field.TableOID != s.Relation.OID || int(field.TableAttributeNumber) != a.Number || field.DataTypeOID != s.Catalog.BaseType(a.Type) {
			return false
		}
	}
	return true
}
