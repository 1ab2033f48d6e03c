package e2e

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/test/stack"
)

// brokerFaults need KAFKA=cluster.
var brokerFaults = []fault{
	losing("the leader of a table's partition", func(ctx context.Context, c *campaign, admin *kadm.Client) int32 {
		topic := c.name + ".public.t"
		topics, err := admin.ListTopics(ctx, topic)
		c.must(err)
		return topics[topic].Partitions[0].Leader
	}),
	losing("the groups' coordinator", func(ctx context.Context, c *campaign, admin *kadm.Client) int32 {
		return c.nodeOf(admin.FindGroupCoordinators(ctx, c.name+".consumer"))
	}),
	losing("the transactions' coordinator", func(ctx context.Context, c *campaign, admin *kadm.Client) int32 {
		return c.nodeOf(admin.FindTxnCoordinators(ctx, c.name+".producer"))
	}),
	{"lose the brokers' majority", func(c *campaign) {
		survivor := c.random.IntN(len(servers.Brokers))
		c.loseBrokers(slices.Delete(slices.Clone(servers.Brokers), survivor, survivor+1)...)
	}},
	{"restart the brokers in turn", func(c *campaign) {
		for _, broker := range servers.Brokers {
			c.untilInSync()
			c.must(broker.Stop())
			c.must(broker.Start(c.Context()))
		}
	}},
}

func losing(whom string, find func(context.Context, *campaign, *kadm.Client) int32) fault {
	return fault{"lose " + whom, func(c *campaign) {
		c.untilInSync()
		c.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
			c.loseBrokers(servers.Brokers[find(ctx, c, admin)])
		})
	}}
}

func (c *campaign) nodeOf(found kadm.FindCoordinatorResponses) int32 {
	c.must(found.Error())
	return found.Sorted()[0].NodeID
}

// loseBrokers keeps them away until the others have noticed.
func (c *campaign) loseBrokers(brokers ...*stack.Server) {
	for _, broker := range brokers {
		c.must(broker.Kill())
	}
	time.Sleep(5 * time.Second)
	c.idle(5 * time.Second)
	c.must(stack.StartTogether(c.Context(), brokers...))
}
