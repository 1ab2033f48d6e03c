package consumer

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"treeline/pkg/control"
	"treeline/pkg/warehouse"
)

// shardReports makes one report of those of a table's sinks, so that a sound shard does not withdraw another's.
type shardReports struct {
	board   *control.Board
	subject control.Subject
	mu      sync.Mutex
	latest  []*control.Report
}

func (r *shardReports) put(ctx context.Context, shard int, report control.Report) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest[shard] = &report
	if report.Text == "" && slices.ContainsFunc(r.latest, func(other *control.Report) bool { return other == nil || other.Text != "" }) {
		return nil
	}
	return r.board.Report(ctx, r.subject, report)
}

const distributedComment = "Reads all shards. Treeline replaces it when the columns change."

// distribute gives this shard the table that readers of a cluster use. It has no sharding key, and so takes no inserts.
func (s *sink) distribute(ctx context.Context) error {
	cluster := s.Config.ClickHouse.Cluster
	if cluster == "" || s.table.Name != s.target.Table {
		return nil
	}
	var others uint64
	if err := s.db.QueryRow(ctx, fmt.Sprintf("SELECT count() FROM system.tables WHERE database = %s AND name = %s AND comment != %s",
		warehouse.Literal(s.warehouse.Database), warehouse.Literal(s.table.Name), warehouse.Literal(distributedComment))).Scan(&others); err != nil {
		return err
	}
	if others > 0 {
		return fmt.Errorf("ClickHouse table %s.%s stands where the cluster's Distributed table belongs; drop or rename it, or name another database in clickhouse.url", s.warehouse.Database, s.table.Name)
	}
	if err := s.exec(ctx, "CREATE DATABASE IF NOT EXISTS "+warehouse.Quote(s.warehouse.Database)); err != nil {
		return err
	}
	// It takes the columns that the shard's table has when the statement arrives, so one that comes late does no harm.
	return s.exec(ctx, fmt.Sprintf("CREATE OR REPLACE TABLE %s.%s AS %s ENGINE = Distributed(%s, %s, %s) COMMENT %s",
		warehouse.Quote(s.warehouse.Database), warehouse.Quote(s.table.Name), s.db.Name(s.table.Name),
		warehouse.Literal(cluster), warehouse.Literal(s.db.Database), warehouse.Literal(s.table.Name), warehouse.Literal(distributedComment)))
}
