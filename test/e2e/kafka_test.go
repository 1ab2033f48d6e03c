package e2e

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/pkg/event"
)

func (p *pipeline) withKafka(use func(context.Context, *kgo.Client, *kadm.Client), options ...kgo.Opt) {
	p.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(p.brokers, ",")...))...)
	p.must(err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	use(ctx, client, kadm.NewClient(client))
}

func (p *pipeline) topics() (names []string) {
	p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		all, err := admin.ListTopics(ctx)
		p.must(err)
		names = slices.DeleteFunc(all.Names(), func(name string) bool { return !strings.HasPrefix(name, p.name+".") })
	})
	return names
}

// records returns the topics' committed records.
func (p *pipeline) records(topics ...string) (records []*kgo.Record) {
	p.withKafka(func(ctx context.Context, client *kgo.Client, admin *kadm.Client) {
		starts, err := admin.ListStartOffsets(ctx, topics...)
		p.must(err)
		ends, err := admin.ListCommittedOffsets(ctx, topics...)
		p.must(err)
		unread := 0
		ends.Each(func(end kadm.ListedOffset) {
			if p.must(end.Err); end.Offset > starts[end.Topic][end.Partition].Offset {
				unread++
			}
		})
		for unread > 0 {
			fetches := client.PollFetches(ctx)
			p.must(fetches.Err())
			for r := range fetches.RecordsAll() {
				if r.Offset == ends[r.Topic][r.Partition].Offset-1 {
					unread--
				}
				if !r.Attrs.IsControl() {
					records = append(records, r)
				}
			}
		}
	}, kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	return records
}

// events counts a table's events of one kind.
func (p *pipeline) events(table string, op event.Op) int {
	return p.eventsOn(p.name+".public."+table, op)
}

func (p *pipeline) eventsOn(topic string, op event.Op) (count int) {
	for _, r := range p.records(topic) {
		e, err := event.Decode(r.Value)
		if p.must(err); e.Op == op {
			count++
		}
	}
	return count
}

func (p *pipeline) deleteTopic(topic string) {
	p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		_, err := admin.DeleteTopic(ctx, p.expand(topic))
		p.must(err)
	})
}

// deleteRecords empties a topic, as retention would.
func (p *pipeline) deleteRecords(topic string) {
	topic = p.expand(topic)
	p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		_, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact,delete")}}, topic)
		p.must(err)
		ends, err := admin.ListCommittedOffsets(ctx, topic)
		p.must(err)
		p.until("the records are deleted", func() bool { // the broker takes the new policy up in its own time
			deleted, err := admin.DeleteRecords(ctx, ends.Offsets())
			return err == nil && deleted.Error() == nil
		})
	})
}

func (p *pipeline) addPartitions(topic string, n int) {
	p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		added, err := admin.CreatePartitions(ctx, n, p.expand(topic))
		p.must(err)
		p.must(added.Error())
	})
}

// compact has the broker compact the pipeline's topics, and waits until it has removed rows from the given ones.
func (p *pipeline) compact(expected ...string) {
	rows := func(topic string) int {
		return len(slices.DeleteFunc(p.records(p.expand(topic)), func(r *kgo.Record) bool { return string(r.Key) == "mark" }))
	}
	var before []int
	for _, topic := range expected {
		before = append(before, rows(topic))
	}
	p.compactEagerly(true)
	defer p.compactEagerly(false) // or it would fold later changes before the consumer has read them
	for i, topic := range expected {
		p.until(topic+" is compacted", func() bool { return rows(topic) < before[i]*2/3 })
	}
}

func (p *pipeline) compactEagerly(on bool) {
	segment, dirty := "600000", "1"
	if on {
		segment, dirty = "500", "0"
	}
	p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		_, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "segment.ms", Value: &segment}, {Name: "min.cleanable.dirty.ratio", Value: &dirty}}, p.topics()...)
		p.must(err)
	})
}

func (p *pipeline) untilInSync() {
	p.untilEachPartition("every copy is in sync", func(d kadm.PartitionDetail) bool { return len(d.ISR) == len(d.Replicas) })
}

func (p *pipeline) untilEachPartition(what string, reached func(kadm.PartitionDetail) bool) {
	p.withKafka(func(ctx context.Context, _ *kgo.Client, admin *kadm.Client) {
		p.until(what, func() bool {
			time.Sleep(200 * time.Millisecond)
			topics, err := admin.ListTopicsWithInternal(ctx)
			each := err == nil
			topics.EachPartition(func(d kadm.PartitionDetail) { each = each && reached(d) })
			return each
		})
	}, kgo.MetadataMinAge(100*time.Millisecond))
}
