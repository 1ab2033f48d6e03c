package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"treeline/pkg/config"
	"treeline/pkg/postgres"
	"treeline/pkg/tracking"
	"treeline/schemas"
)

// Starter is what a new configuration begins with. Its values are written as they are, so they may be ${VAR}.
type Starter struct{ Name, Postgres, Brokers, ClickHouse string }

func (s Starter) write(out io.Writer, tables string) error {
	_, err := fmt.Fprintf(out, "name: %q\npostgres:\n  url: %q\nkafka:\n  brokers: [%q]\nclickhouse:\n  url: %q\n%s", s.Name, s.Postgres, s.Brokers, s.ClickHouse, tables)
	return err
}

// GitLab prints the preset for GitLab's database.
func (s Starter) GitLab(out io.Writer) error { return s.write(out, schemas.GitLab) }

const tablesSQL = `
SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY 1, 2`

var looksSecret = regexp.MustCompile(`(?i)token|password|secret|encrypted`)

// FromDatabase prints a configuration with every table of the database at url. Those that cannot be replicated become comments.
func (s Starter) FromDatabase(ctx context.Context, url string, out io.Writer) error {
	c := &config.Config{Name: s.Name, Postgres: config.Server{URL: url}}
	conn, err := postgres.Connect(ctx, c)
	if err != nil {
		return err
	}
	defer postgres.Close(conn)
	rows, _ := conn.Query(ctx, tablesSQL) // CollectRows reports its error
	names, err := pgx.CollectRows(rows, pgx.RowToStructByPos[config.TableName])
	if err != nil {
		return fmt.Errorf("list the tables: %w", err)
	}
	for _, name := range names {
		c.Tables = append(c.Tables, config.Table{Name: name})
	}
	catalog, err := postgres.ReadCatalog(ctx, conn, c, nil)
	if err != nil {
		return err
	}

	var tables, left, hierarchy string
	for _, rules := range c.Tables {
		rules.Only = true
		t, r, err := tracking.Preview(nil, rules, catalog, c)
		if err == nil {
			err = errors.Join(t.AccessFaults(r, catalog.Role)...)
		}
		if err != nil {
			left += "  # Left out: " + strings.Join(strings.Fields(err.Error()), " ") + "\n"
			continue
		}
		tables += "  - name: " + scalar(t.Name) + "\n"
		if r.Child != "" {
			tables += "    only: true # without the rows of the tables that inherit from it\n"
		}
		var secrets []string
		for _, column := range t.Schema.Columns {
			if looksSecret.MatchString(column.Name) && column.Key == 0 {
				secrets = append(secrets, scalar(column.Name))
			}
		}
		if secrets != nil {
			tables += "    # These look secret. To keep them in PostgreSQL:\n    # exclude: [" + strings.Join(secrets, ", ") + "]\n"
		}
		if hierarchy == "" {
			hierarchy = hierarchyOf(t)
		}
	}
	if tables == "" {
		return fmt.Errorf("the database has no table that can be replicated; check its name in the URL\n%s", left)
	}
	return s.write(out, "tables:\n"+tables+left+hierarchy)
}

// hierarchyOf returns the hierarchy section if the table is shaped like GitLab's namespaces.
func hierarchyOf(t *tracking.Table) string {
	has := func(name string) bool {
		return slices.ContainsFunc(t.Attributes, func(a tracking.Attribute) bool {
			return a.Name() == name && t.Schema.Columns[t.Schema.Index(a.Column)].Type.Array == (name == "traversal_ids")
		})
	}
	if !has("traversal_ids") || len(t.Schema.Key()) != 1 {
		return ""
	}
	section := "hierarchy:\n  table: " + scalar(t.Name) + "\n  traversal_ids: traversal_ids\n"
	if has("organization_id") {
		section += "  prefix: organization_id\n"
	}
	return section + "  # views:\n  #   - {name: hierarchy_issues, table: issues, namespace: namespace_id}\n"
}

var plainScalar = regexp.MustCompile(`^[a-z_]+[._][a-z0-9_.]+$`)

func scalar(s string) string {
	if plainScalar.MatchString(s) {
		return s
	}
	return strconv.Quote(s)
}
