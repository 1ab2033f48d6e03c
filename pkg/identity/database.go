package identity

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"treeline/pkg/control"
	"treeline/pkg/postgres"
)

// ownName is the remedy for a copied configuration.
const ownName = "give this pipeline a `name` of its own"

// CheckProducer refuses topics that a producer is filling from another server or database than that of conn.
// The producer's lock is in PostgreSQL, and so cannot keep that one out. It returns the server and the position, which may be nil.
func (g *Guard) CheckProducer(ctx context.Context, conn *pgx.Conn) (server *postgres.Server, position *control.Position, err error) {
	records := g.cluster.Map(g.config.CheckpointTopic())
	defer records.Close()
	elsewhere, err := g.checkpoint.rises(ctx, func() (_ int64, err error) {
		// The server comes first, or its slot could be past the position.
		if server, err = postgres.ReadServer(ctx, conn, g.config.Name); err != nil {
			return 0, err
		}
		if err := records.Sync(ctx); err != nil {
			return 0, err
		}
		if position, err = control.PositionIn(records); position == nil || position.IsFrom(server) {
			return 0, err
		}
		return int64(position.Version), nil
	})
	if elsewhere {
		err = refuse(fmt.Errorf("the topics of %s belong to another pipeline: its producer is filling them from a database that is not %s at postgres.url; correct postgres.url, or %s",
			g.config.Name, server.Database, ownName))
	}
	return server, position, err
}

// checkDatabase also refuses a pipeline that has only Kafka in common with one that is stopped.
func (s *survey) checkDatabase(ctx context.Context) error {
	if s.conn == nil || s.brokers == nil {
		return nil
	}
	server, position, err := s.CheckProducer(ctx, s.conn)
	if err != nil || s.db == nil || position == nil || position.IsFrom(server) || position.FindGap(server, s.config.Name) == "" {
		return err
	}
	group, err := s.readGroup(ctx, s.db)
	if err != nil || !group.elsewhere() {
		return err
	}
	return refuse(fmt.Errorf("the topics of %s belong to another pipeline: they were filled from another database than that of postgres.url, and into another ClickHouse than that of clickhouse.url; "+
		"%s. If both have been replaced for good, run `treeline teardown --force`, and start again", s.config.Name, ownName))
}

// CheckTeardown refuses topics that were not filled from the database of conn. With force it does so only while they still are.
func (g *Guard) CheckTeardown(ctx context.Context, conn *pgx.Conn, force bool) error {
	server, position, err := g.CheckProducer(ctx, conn)
	if err != nil || force || position == nil {
		return err
	}
	// A copy of the files has the same identifier. It lacks the slot, or has one that is behind.
	if position.System != server.System || !position.IsFrom(server) && server.HasPublication && position.FindGap(server, g.config.Name) != "" {
		return refuse(fmt.Errorf("the topics of %s were filled from another database than %s at postgres.url, or it was restored since; correct postgres.url, or pass --force to remove them all the same",
			g.config.Name, server.Database))
	}
	return nil
}
