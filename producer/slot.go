package producer

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/kafka"
	"treeline/pkg/postgres"
	"treeline/pkg/tracking"
)

// checkIdentity comes before the fence. It stops at topics that were filled from another database, unless they are to be filled again.
func (p *producer) checkIdentity(ctx context.Context) error {
	server, position, err := p.Identity.CheckProducer(ctx, p.conn)
	if err != nil || position == nil || position.System == server.System {
		return err
	}
	checkpoint, err := control.FetchCheckpoint(ctx, p.Config, p.Kafka)
	if err != nil {
		return err
	}
	return p.awaitRecovery(ctx, checkpoint, position.FindGap(server, p.Config.Name))
}

// awaitRecovery returns the gap, if there is one, as a report, unless a snapshot of all tables has been asked for.
func (p *producer) awaitRecovery(ctx context.Context, checkpoint *control.Checkpoint, gap string) error {
	if gap == "" {
		return nil
	}
	requests, _, err := p.Board.Read(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(p.Config.Tables, func(t config.Table) bool {
		request, stored := requests[t.Name.String()], checkpoint.Tables[t.Name.String()]
		return !request.All || stored != nil && request.At <= stored.Request
	}) {
		return nil
	}
	now, err := postgres.Now(ctx, p.conn)
	if err != nil {
		return err
	}
	return control.GapReport(gap, "--all", now)
}

// checkContinuity stops at a gap, unless a snapshot of all tables has been asked for. Then it gives up the position.
func (p *producer) checkContinuity(ctx context.Context, server *postgres.Server, checkpoint *control.Checkpoint) error {
	var gap string
	if checkpoint.Position != nil {
		p.position = *checkpoint.Position
		gap = p.position.FindGap(server, p.Config.Name)
	} else if topics, err := p.Kafka.Ensure(ctx, kafka.Data, p.topicNames()...); err != nil {
		return err
	} else if empty, err := p.Kafka.IsEmpty(ctx, topics); err != nil {
		return err
	} else if !empty {
		gap = "the tables' topics have events, but the checkpoint in topic " + p.Config.CheckpointTopic() + " is gone"
	}

	if err := p.awaitRecovery(ctx, checkpoint, gap); err != nil {
		return err
	}
	if gap != "" {
		p.Log.Warn("recovering from a gap with a new slot", "gap", gap)
		p.position.End = 0
	}
	if p.position.System != server.System {
		for _, t := range checkpoint.Tables {
			t.OID = 0 // in another database the same oid and column numbers would be a coincidence
		}
	}
	p.position.System, p.position.Started = server.System, server.Started
	return nil
}

// newSlot starts the stream afresh, and every table with it.
func (p *producer) newSlot(ctx context.Context, replication *pgconn.PgConn, server *postgres.Server) error {
	p.position = control.Position{System: server.System, Started: server.Started, Publication: p.catalog.Publication.OID, Version: p.position.Version}
	for _, t := range p.tables {
		t.Floor = tracking.Floor{}
		p.reload(t, "the slot is new")
	}
	// Store that there is no position first. A crash would otherwise leave a new slot that looks like a gap.
	if err := p.commit(ctx); err != nil {
		return err
	}
	name := p.Config.Name
	if server.Slot != nil {
		if _, err := p.conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", name); err != nil {
			return fmt.Errorf("drop replication slot %s: %w", name, err)
		}
	}
	p.Log.Info("creating the replication slot, which waits for transactions that are open now", "slot", name)
	options := "SNAPSHOT 'nothing'"
	if server.HasFailoverSlots() {
		options += ", FAILOVER true"
	}
	slot, err := pglogrepl.ParseCreateReplicationSlot(replication.Exec(ctx, "CREATE_REPLICATION_SLOT "+config.Quote(name)+" LOGICAL pgoutput ("+options+")"))
	if err != nil {
		return fmt.Errorf("create replication slot %s: %w", name, err)
	}
	if p.position.End, err = pglogrepl.ParseLSN(slot.ConsistentPoint); err != nil {
		return err
	}
	return p.commit(ctx)
}
