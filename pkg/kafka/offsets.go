package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"treeline/pkg/service"
)

type partition struct {
	topic  string
	number int32
}

func (p partition) String() string { return fmt.Sprintf("topic %s, partition %d", p.topic, p.number) }

func partitionsOf(topics ...Topic) (all []partition) {
	for _, t := range topics {
		for number := range t.Partitions {
			all = append(all, partition{t.Name, number})
		}
	}
	return all
}

func byTopic(partitions []partition) map[string][]int32 {
	numbers := map[string][]int32{}
	for _, p := range partitions {
		numbers[p.topic] = append(numbers[p.topic], p.number)
	}
	return numbers
}

// edge is a place in a partition, as the protocol asks for it.
type edge struct {
	timestamp int64
	isolation int8
}

var (
	logStart = edge{timestamp: -2}
	logEnd   = edge{timestamp: -1}
	// stableEnd is where the first open transaction begins, or else the end.
	stableEnd = edge{timestamp: -1, isolation: 1}
)

// listOffsets takes one request, where Admin would first ask for the topics' partitions.
func (c *Cluster) listOffsets(ctx context.Context, at edge, partitions []partition) (map[partition]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = at.isolation
	for topic, numbers := range byTopic(partitions) {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, number := range numbers {
			t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: number, CurrentLeaderEpoch: -1, Timestamp: at.timestamp})
		}
		request.Topics = append(request.Topics, t)
	}
	listed := map[partition]int64{}
	return listed, patiently(ctx, func() error {
		response, err := request.RequestWith(ctx, c.client)
		if err != nil {
			return c.unreachable(err)
		}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if listed[partition{t.Topic, p.Partition}] = p.Offset; p.ErrorCode != 0 {
					return fmt.Errorf("list offsets of topic %s: %w", t.Topic, explain(kerr.ErrorForCode(p.ErrorCode)))
				}
			}
		}
		return nil
	})
}

// patiently waits out the election of a new topic's leaders, or of a coordinator.
func patiently(ctx context.Context, ask func() error) error {
	for tries := 1; ; tries++ {
		if err := ask(); tries == 20 || !kerr.IsRetriable(err) || service.Sleep(ctx, 100*time.Millisecond) != nil {
			return err
		}
	}
}

// IsEmpty reports whether nothing was ever written to the topics.
func (c *Cluster) IsEmpty(ctx context.Context, topics map[string]Topic) (bool, error) {
	ends, err := c.listOffsets(ctx, logEnd, partitionsOf(slices.Collect(maps.Values(topics))...))
	return !slices.ContainsFunc(slices.Collect(maps.Values(ends)), func(end int64) bool { return end > 0 }), err
}

// CommittedEnds returns where the committed records of each of a topic's partitions end.
func (c *Cluster) CommittedEnds(ctx context.Context, topic Topic) ([]int64, error) {
	listed, err := c.listOffsets(ctx, stableEnd, partitionsOf(topic))
	ends := make([]int64, topic.Partitions)
	for p, end := range listed {
		ends[p.number] = end
	}
	return ends, err
}
