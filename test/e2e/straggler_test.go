package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/test/stack"
)

// TestStraggler keeps a broker away for longer than deletes last, and then has everything read from its copies.
func TestStraggler(t *testing.T) {
	needsOwnServers(t)
	if stack.EmbeddedFromEnv() {
		t.Skip("the embedded broker has one copy of each partition")
	}
	t.Parallel()
	nodes, brokers, err := servers.StartBrokers(t.Context())
	for _, node := range nodes {
		removeAfter(t, node)
	}
	must(t, err)
	p := newPipeline(t, "")
	p.brokers = brokers
	p.in(application, diary+"INSERT INTO tags SELECT g, g, 'tag' FROM generate_series(1, 600) g")
	p.configure(`
forget_after: 8s
tables: [{name: folders}, {name: t}, {name: tags}]
hierarchy:
  table: folders
  parent: parent_id
  views: [{name: entries, table: t, namespace: folder_id, arrays: {tags: {table: tags, parent: t_id, value: tag}}, lookups: {folder: {table: folders, from: folder_id, value: name}}}]`)
	all(start("run"), wait)(p)
	p.untilInSync()

	p.must(nodes[0].Stop())
	notices := func(want int) {
		p.until("status says whose compaction is paused", func() bool {
			output, _ := p.command("status")
			return strings.Count(output, "broker 0's copy") == want
		})
	}
	notices(2)
	// Were compaction not paused, the deletes would be gone by the end.
	all(sql("DELETE FROM t WHERE id > 300; DELETE FROM tags WHERE id % 2 = 0"), wait, pause(16*time.Second))(p)

	p.must(nodes[0].Start(t.Context()))
	p.untilInSync()
	p.leadFrom(0, 1, 2)
	all(stopped(emptyClickHouse, loseState), sql("UPDATE t SET mood = 'glad'"), wait, tables("t", "tags"), equal("entries", diaryEntries))(p)

	notices(0)
	untilLean("public.t", "siphon_t", "t")(p)
}

// leadFrom makes the first of the brokers the leader of every partition.
func (p *pipeline) leadFrom(brokers ...int32) {
	p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		topics, err := admin.ListTopicsWithInternal(ctx)
		p.must(err)
		var order kadm.AlterPartitionAssignmentsReq
		topics.EachPartition(func(d kadm.PartitionDetail) { order.Assign(d.Topic, d.Partition, brokers) })
		ordered, err := admin.AlterPartitionAssignments(ctx, order)
		p.must(err)
		p.must(ordered.Error())
		_, err = admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, topics.TopicsSet())
		p.must(err)
	})
	p.untilEachPartition("that broker leads", func(d kadm.PartitionDetail) bool { return d.Leader == brokers[0] })
}
