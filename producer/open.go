package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/postgres"
	"treeline/pkg/preflight"
	"treeline/pkg/service"
	"treeline/pkg/tracking"
)

// open takes over from the last producer and starts the stream. Nothing is created in PostgreSQL until the tables pass.
func (p *producer) open(ctx context.Context) (err error) {
	name := p.Config.Name
	if p.conn, err = postgres.Connect(ctx, p.Config); err != nil {
		return err
	}
	server, err := postgres.ReadServer(ctx, p.conn, name)
	if err != nil {
		return err
	}
	if faults := server.ProducerFaults(name); faults != nil {
		return service.Fatal(errors.Join(faults...))
	}
	replication, err := postgres.ConnectReplication(ctx, p.Config)
	if err != nil {
		return err
	}
	defer postgres.Close(replication) // does nothing once the stream has taken it over
	if err := p.lead(ctx, replication); err != nil {
		return err
	}

	stop := keepAlive(ctx, replication)
	server, err = p.prepare(ctx)
	if err := cmp.Or(stop(), err); err != nil {
		return err
	}
	if p.position.End == 0 {
		if err := p.newSlot(ctx, replication, server); err != nil {
			return err
		}
	} else {
		p.meeting = p.position.Commit != 0 && server.Slot.Confirmed <= p.position.Commit
		if server.HasFailoverSlots() && !server.Slot.Failover {
			if err := replication.Exec(ctx, "ALTER_REPLICATION_SLOT "+config.Quote(name)+" (FAILOVER true)").Close(); err != nil {
				return fmt.Errorf("turn on failover for replication slot %s: %w", name, err)
			}
		}
	}
	p.Log.Info("streaming", "slot", name, "after", p.position.End.String(), "tables", len(p.tables))
	p.stream, err = startStream(ctx, replication, name)
	return err
}

// prepare takes over the checkpoint and the tables, and returns the server as it is by then.
func (p *producer) prepare(ctx context.Context) (*postgres.Server, error) {
	if err := p.checkIdentity(ctx); err != nil {
		return nil, err
	}
	written := append(p.topicNames(), p.Config.CheckpointTopic(), p.Config.DeadLetterTopic(), p.Config.SchemaTopic(), p.Config.ControlTopic())
	if err := p.Kafka.Mend(ctx, p.Log, written...); err != nil {
		return nil, err
	}
	checkpoint, err := p.takeOver(ctx)
	if err != nil {
		return nil, err
	}
	server, err := postgres.ReadServer(ctx, p.conn, p.Config.Name) // the slot may have moved while we stood by
	if err != nil {
		return nil, err
	}
	if err := p.checkContinuity(ctx, server, checkpoint); err != nil {
		return nil, err
	}
	if err := p.checkTables(ctx, checkpoint); err != nil {
		return nil, err
	}
	return server, p.openTables(ctx, checkpoint)
}

func (p *producer) takeOver(ctx context.Context) (_ *control.Checkpoint, err error) {
	topics, err := p.Kafka.Ensure(ctx, kafka.State, p.Config.CheckpointTopic(), p.Config.DeadLetterTopic())
	if err != nil {
		return nil, err
	}
	if p.topics, err = p.Registry.Topics(ctx); err != nil {
		return nil, err
	}
	p.topics = slices.AppendSeq(p.topics, maps.Values(topics))
	// Fence first: the previous producer could still commit after we had read the checkpoint.
	if p.writer, err = p.Kafka.NewWriter(ctx, p.Log, p.Config.Name+".producer", append(p.topicNames(), p.Config.CheckpointTopic(), p.Config.DeadLetterTopic())...); err != nil {
		return nil, err
	}
	return control.FetchCheckpoint(ctx, p.Config, p.Kafka)
}

// checkTables refuses to start with a table that has never worked. One that has broken since does not hold up the others.
func (p *producer) checkTables(ctx context.Context, checkpoint *control.Checkpoint) error {
	faults, err := preflight.Tables(ctx, p.conn, p.Config, checkpoint.Tables)
	if err != nil {
		return err
	}
	var fatal []error
	for _, f := range faults {
		if f.Established {
			p.Log.Warn("starting despite a fault", "error", f.Err)
		} else {
			fatal = append(fatal, f.Err)
		}
	}
	return service.Fatal(errors.Join(fatal...))
}

func (p *producer) topicNames() []string {
	var names []string
	for _, t := range p.Config.Tables {
		names = append(names, p.Config.TableTopic(t.Name))
	}
	return names
}

// openTables joins the configured tables with their state and their topics, and reads the catalog.
func (p *producer) openTables(ctx context.Context, checkpoint *control.Checkpoint) error {
	topics, err := p.Kafka.Ensure(ctx, kafka.Data, p.topicNames()...)
	if err != nil {
		return err
	}
	if err := p.Kafka.AdmitLargeRows(ctx, p.topicNames()...); err != nil {
		return err
	}
	now, err := postgres.Now(ctx, p.conn)
	if err != nil {
		return err
	}
	if p.position.End == 0 {
		p.next(now) // above all that an earlier slot or checkpoint gave
	}

	for _, rules := range p.Config.Tables {
		name, topic := rules.Name.String(), topics[p.Config.TableTopic(rules.Name)]
		t := &table{Table: checkpoint.Tables[name], rules: rules, deadLetters: map[string]struct{}{}}
		if t.Table == nil {
			t.Table = &tracking.Table{Name: name, Schema: event.Schema{Format: event.Format, Topic: topic.Name}}
		} else if t.TopicID != topic.ID || t.Schema.Partitions != topic.Partitions {
			t.TopicLost = t.TopicID != "" && (t.TopicLost || t.TopicID != topic.ID)
			if t.TopicLost {
				p.Log.Error("table is held up; the others go on", "table", name, "error", t.topicGap(0))
			}
			t.Schema.Epoch = event.Epoch(p.next(0))
			t.Schema.Revision = event.Revision(t.Schema.Epoch)
			t.Reload(now)
		}
		t.TopicID, t.Schema.Partitions = topic.ID, topic.Partitions
		p.tables, p.topics = append(p.tables, t), append(p.topics, topic)
		delete(checkpoint.Tables, name)
	}
	for _, t := range checkpoint.Tables { // these have left the configuration, and start a new epoch if they return
		if t.TopicID != "" {
			t.TopicID = ""
			if err := p.save(&table{Table: t}); err != nil {
				return err
			}
		}
	}
	if err := p.readDeadLetters(ctx); err != nil {
		return err
	}
	return p.refresh(ctx)
}
