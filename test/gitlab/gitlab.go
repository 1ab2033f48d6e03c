// Package gitlab owns the sample database of the tests, the benchmarks and the
// demo: tables shaped like GitLab's, their contents, the writes that GitLab
// makes to them, and the configuration that replicates them.
package gitlab

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"
)

const (
	// BigGroup is the root group that Fill gives the most issues.
	BigGroup int64 = 9970
	// BigGroupPath is the path of BigGroup. Every namespace is in organization 1.
	BigGroupPath = "1/9970/"
)

//go:embed schema.sql
var schema string

// Create creates the tables of the GitLab preset, all empty.
func Create(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Exec(ctx, schema); err != nil {
		return fmt.Errorf("create the GitLab tables, which needs a database without them: %w", err)
	}
	return nil
}

// seedSession makes the connection's random() repeat from run to run.
func seedSession(ctx context.Context, conn *pgx.Conn, seed int64) error {
	const seeds = 1 << 31
	if _, err := conn.Exec(ctx, "SELECT setseed($1)", float64(seed%seeds)/seeds); err != nil {
		return fmt.Errorf("seed PostgreSQL's random numbers: %w", err)
	}
	return nil
}
