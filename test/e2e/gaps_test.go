package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
)

func recoversFromGap(cause string) step {
	return all(stuck("gap", cause, "treeline snapshot --all"), untilLog(cause), succeeds("snapshot --all"))
}

func (p *pipeline) checkpoint() *control.Checkpoint {
	c, err := config.Load(p.config)
	p.must(err)
	cluster, err := kafka.Connect(c)
	p.must(err)
	defer cluster.Close()
	checkpoint, err := control.FetchCheckpoint(p.Context(), c, cluster)
	p.must(err)
	return checkpoint
}

// restoreFromFiles takes the server back to a copy that has the slot, and then writes past the checkpoint's position.
func restoreFromFiles(p *pipeline) {
	data := servers.Postgres.Dir
	backup := filepath.Join(filepath.Dir(data), "backup")
	all(
		restartPostgres(func(p *pipeline) { p.must(exec.Command("cp", "-a", data, backup).Run()) }),
		sql("INSERT INTO t VALUES (3, 'lost in the restore')"), wait,
		stopped(
			restartPostgres(func(p *pipeline) { p.must(os.RemoveAll(data)); p.must(os.Rename(backup, data)) }),
			sql("UPDATE t SET v = 'after the restore'", "INSERT INTO t SELECT i, 'more' FROM generate_series(10, 50000) i"),
		),
	)(p)
}

var dropSlot = all(untilPG("SELECT NOT active"+slotOf), sql("SELECT pg_drop_replication_slot('{name}')"))

func deleteTopic(topic string) step   { return func(p *pipeline) { p.deleteTopic(topic) } }
func deleteRecords(topic string) step { return func(p *pipeline) { p.deleteRecords(topic) } }

func untilDeletePublished(table string) step {
	return func(p *pipeline) {
		p.until("the delete is published", func() bool { return p.events(table, event.Delete) > 0 })
	}
}

// checkpointHidden keeps the producer's commits from its checkpoint's readers during the steps, as a late marker does.
func checkpointHidden(steps ...step) step {
	return func(p *pipeline) {
		p.withKafka(func(ctx context.Context, client *kgo.Client, _ *kadm.Client) {
			p.must(client.BeginTransaction())
			p.must(client.ProduceSync(ctx, &kgo.Record{Topic: p.name + "._checkpoint", Key: []byte("in the way")}).FirstErr())
			all(steps...)(p)
			p.must(client.EndTransaction(p.Context(), kgo.TryAbort))
		}, kgo.TransactionalID(p.name+".other"), kgo.TransactionTimeout(patience))
	}
}

func TestGaps(t *testing.T) {
	const deleteRow = "DELETE FROM t WHERE id = 2"
	runScenarios(t, []scenario{
		{name: "lost slot", steps: []step{stopped(dropSlot, sql(deleteRow)), fails("check", "gap", "is gone"), recoversFromGap("is gone")}},
		{
			name:  "replaced slot",
			steps: []step{stopped(dropSlot, sql(deleteRow, "SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")), fails("snapshot t", "--all"), recoversFromGap("replaced")},
		},
		{
			name:  "a commit that does not show yet is no gap",
			steps: []step{checkpointHidden(sql(deleteRow), untilLog("still has an open transaction"), succeeds("check", "PostgreSQL: ok"))},
		},
		{
			name: "database restored from a dump", settings: "tables: [{name: t, exclude: [token]}]", compare: all(withoutSecret, secretStaysHome),
			before: "ALTER TABLE t ADD gone int, ADD token text DEFAULT '" + secret + "'; ALTER TABLE t DROP gone",
			steps: []step{
				sql("ALTER TABLE t RENAME token TO label"), wait,
				stopped(dropSlot, (*pipeline).hangUp, in(maintenance, "DROP DATABASE {name} WITH (FORCE)", "CREATE DATABASE {name} OWNER {name}"),
					sql("CREATE TABLE t (id bigint PRIMARY KEY, v text, label text); INSERT INTO t VALUES (1, 'restored', '"+secret+"')")),
				recoversFromGap("restored"),
			},
		},
		{name: "checkpoint deleted", steps: []step{stopped(deleteTopic("{name}._checkpoint"), sql(deleteRow)), recoversFromGap("checkpoint")}},
		{
			name: "topic deleted", before: tableU, settings: tAndU, compare: tables("t", "u"),
			steps: []step{deleteTopic("{name}.public.t"), sql(deleteRow), othersGoOn("gap", "{name}.public.t", "treeline snapshot public.t"), succeeds("snapshot public.t")},
		},
		{
			name: "every topic deleted",
			steps: []step{stopped(sql(deleteRow), func(p *pipeline) {
				for _, topic := range p.topics() {
					p.deleteTopic(topic)
				}
			})},
		},
		{name: "schemas deleted", steps: []step{deleteTopic("{name}._schemas"), untilLog("_schemas was deleted"), wait, stopped(sql(deleteRow))}},
		{
			name: "schemas deleted before the consumer has met a new one", services: "producer consumer",
			steps: []step{stop("consumer"), sql("ALTER TABLE t ADD n int DEFAULT 3"), untilLog("columns changed"), stop("producer"), deleteTopic("{name}._schemas"),
				start("producer"), sql(deleteRow), untilDeletePublished("t"), start("consumer")},
		},
		{
			name: "unread records deleted", before: tableU, settings: tAndU, compare: tables("t", "u"), services: separate,
			steps: []step{
				stop("consumer"), sql(deleteRow), untilDeletePublished("t"), deleteRecords("{name}.public.t"), start("consumer"),
				othersGoOn("gap", "treeline snapshot public.t"), stop("consumer"), start("consumer"), stuck("gap"), succeeds("snapshot public.t"),
			},
		},
		{
			name: "partitions added to a topic", before: manyInT,
			steps: []step{keepingRows(func(p *pipeline) { p.addPartitions("{name}.public.t", 2) }, sql("UPDATE t SET v = 'moved'")), sql("TRUNCATE t")},
		},
	})
}
