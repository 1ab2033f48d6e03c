package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"treeline/pkg/config"
	"treeline/pkg/postgres"
)

// reader reads rows of users' tables. Each read is one statement whose result is
// held in memory, so that no lock or snapshot lasts while Kafka blocks.
type reader struct {
	config *config.Config
	conn   *pgx.Conn
	texts  []byte
	cells  []cell
}

// readBudget bounds a read's result, but for its first row.
const readBudget = 8 << 20

// errAltered reports that a table is no longer as the last reading of the catalog had it.
var errAltered = errors.New("the table was altered")

// selection is some of a table's published columns, as the last reading of the catalog had them.
type selection struct {
	catalog    *postgres.Catalog
	relation   *postgres.Relation
	attributes []postgres.Attribute
}

// selection takes places in the table's schema.
func (p *producer) selection(t *table, places []int) selection {
	s := selection{catalog: p.catalog, relation: t.relation}
	for _, i := range places {
		number := t.Attribute(t.Schema.Columns[i].ID).Number
		s.attributes = append(s.attributes, t.relation.Attributes[slices.IndexFunc(t.relation.Attributes, func(a postgres.Attribute) bool { return a.Number == number })])
	}
	return s
}

// from names the table as t, without the tables that merely inherit from it.
func (s selection) from() string {
	if s.relation.Partitioned() {
		return s.relation.Name().SQL() + " AS t"
	}
	return "ONLY " + s.relation.Name().SQL() + " AS t"
}

func (s selection) names() string {
	names := make([]string, len(s.attributes))
	for i, a := range s.attributes {
		names[i] = "t." + config.Quote(a.Name)
	}
	return strings.Join(names, ", ")
}

// parameters lists a parameter for each column, after those already used.
func (s selection) parameters(used int) string {
	casts := make([]string, len(s.attributes))
	for i, a := range s.attributes {
		casts[i] = fmt.Sprintf("$%d::%s", used+i+1, a.TypeName)
	}
	return strings.Join(casts, ", ")
}

// result is valid until the next read.
type result struct {
	rows [][]cell
	// cut says that there were more rows than the budget holds.
	cut   bool
	bytes int
}

// nextSize returns how many rows to ask for after asking for the given number.
func (r result) nextSize(asked, most int) int {
	switch {
	case r.cut:
		return max(len(r.rows)/2, 1)
	case r.bytes < readBudget/4:
		return min(4*asked, most)
	}
	return asked
}

// read runs a query whose first columns are those of s.
func (r *reader) read(ctx context.Context, s selection, sql string, parameters [][]byte) (res result, err error) {
	if r.conn == nil {
		if r.conn, err = postgres.Connect(ctx, r.config); err != nil {
			return res, err
		}
	}
	rows := r.conn.PgConn().ExecParams(ctx, sql, parameters, nil, nil, nil)
	if r.texts, r.cells = r.texts[:0], r.cells[:0]; cap(r.texts) > 2*readBudget {
		r.texts = nil
	}
	for rows.NextRow() {
		if res.cut = res.bytes > readBudget; res.cut {
			break
		}
		for _, text := range rows.Values() {
			c := cell{state: isNull}
			if text != nil {
				r.texts = append(r.texts, text...)
				c = cell{state: isText, text: r.texts[len(r.texts)-len(text):]}
			}
			r.cells = append(r.cells, c)
		}
		res.rows, res.bytes = append(res.rows, r.cells[len(r.cells)-len(rows.Values()):]), len(r.texts)+32*len(r.cells)
	}

	// The query names its columns, and a name may have passed to another column, an excluded one perhaps.
	altered := false
	for i, field := range rows.FieldDescriptions() {
		if i < len(s.attributes) {
			a := s.attributes[i]
			altered = altered || field.TableOID != s.relation.OID || int(field.TableAttributeNumber) != a.Number || field.DataTypeOID != s.catalog.BaseType(a.Type)
		}
	}
	if res.cut {
		_ = r.conn.PgConn().Conn().Close() // the rest could be gigabytes
		_, _ = rows.Close()
		r.close()
	} else if _, err := rows.Close(); err != nil {
		return result{}, err
	}
	if altered {
		return result{}, errAltered
	}
	return res, nil
}

func (r *reader) close() {
	if r.conn != nil {
		postgres.Close(r.conn)
		r.conn = nil
	}
}

// tableFault reports whether a read failed because of the table, and not of the connection.
func (r *reader) tableFault(err error) bool {
	return err != nil && (errors.Is(err, errAltered) || r.conn != nil && !r.conn.IsClosed() && postgres.Code(err) != "")
}

// withoutValues hides the messages of data exceptions, which quote the data.
func withoutValues(err error) error {
	if code := postgres.Code(err); strings.HasPrefix(code, "22") {
		return fmt.Errorf("a value cannot be converted (SQLSTATE %s); PostgreSQL's log shows it", code)
	}
	return err
}
