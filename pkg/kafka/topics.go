package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"treeline/pkg/service"
)

// Topic is a topic as it exists now.
type Topic struct {
	Name string
	// ID tells the topic from an earlier one of the same name.
	ID         string
	Partitions int32
}

// Layout is the way that a topic is created.
type Layout int

const (
	// Data is for a table's or a view's events.
	Data Layout = iota
	// State is for a small map that is read whole, so it is compacted early.
	State
	// Changelog is for a store's writes.
	Changelog
)

// Headroom is how far a record may pass max_row_bytes. A view's row adds a path, arrays and lookups to the largest source row.
const Headroom = 4 << 20

func (c *Cluster) maxBatchBytes() int { return c.config.MaxRowBytes + Headroom }

func (c *Cluster) settings(layout Layout) (partitions int32, settings map[string]*string) {
	times := c.config.Forgetting()
	settings = map[string]*string{
		"cleanup.policy": new("compact"), "max.message.bytes": new(strconv.Itoa(c.maxBatchBytes())),
		"delete.retention.ms": new(milliseconds(times.ErasureLife)), "max.compaction.lag.ms": new(milliseconds(times.Compaction)),
	}
	switch layout {
	case Data:
		return c.config.Kafka.Partitions, settings
	case State:
		settings["segment.ms"] = new("600000")
	}
	return 1, settings
}

// Describe returns those of the topics that exist and have leaders.
func (c *Cluster) Describe(ctx context.Context, names ...string) (map[string]Topic, error) {
	details, err := c.Admin.ListTopics(ctx, names...)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, fmt.Errorf("describe topics %v: %w", names, explain(err))
	} else if err != nil {
		return nil, c.unreachable(err)
	}
	topics := map[string]Topic{}
	for name, d := range details {
		switch {
		case errors.Is(d.Err, kerr.UnknownTopicOrPartition), errors.Is(d.Err, kerr.LeaderNotAvailable):
		case d.Err != nil:
			return nil, fmt.Errorf("describe topic %s: %w", name, d.Err)
		case d.ID == kadm.TopicID{}: // a topic that was created again would pass for the old one
			return nil, service.Fatal(fmt.Errorf("the brokers lack topic ids, as for %s; %s", name, needsKafka))
		default:
			topics[name] = Topic{Name: name, ID: uuid.UUID(d.ID).String(), Partitions: int32(len(d.Partitions))}
		}
	}
	return topics, nil
}

// Unchanged fails if a topic was deleted, created again or given more partitions.
func (c *Cluster) Unchanged(ctx context.Context, topics ...Topic) error {
	now, err := c.Describe(ctx, names(topics)...)
	if err != nil {
		return err
	}
	for _, t := range topics {
		if now[t.Name] != t {
			return fmt.Errorf("topic %s was deleted or changed", t.Name)
		}
	}
	return nil
}

func names(topics []Topic) []string {
	all := make([]string, len(topics))
	for i, t := range topics {
		all[i] = t.Name
	}
	return all
}

// Ensure creates the topics that are missing and returns them all.
func (c *Cluster) Ensure(ctx context.Context, layout Layout, names ...string) (map[string]Topic, error) {
	for {
		topics, err := c.Describe(ctx, names...)
		if err != nil {
			return nil, err
		}
		var missing []string
		for _, name := range names {
			if _, ok := topics[name]; !ok {
				missing = append(missing, name)
			}
		}
		if missing == nil {
			return topics, nil
		}
		refusals, err := c.create(ctx, c.Admin.CreateTopics, layout, missing)
		if err != nil {
			return nil, err
		}
		if refusals != nil {
			return nil, refusals[0]
		}
		if err := service.Sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// create returns why each topic that it could not create was refused.
func (c *Cluster) create(ctx context.Context, send createFunc, layout Layout, names []string) (refusals []error, err error) {
	if err := c.CheckFeatures(ctx); err != nil {
		return nil, err
	}
	partitions, settings := c.settings(layout)
	copies, err := c.durability(ctx, names[0], settings)
	if err != nil {
		return nil, err
	}
	created, err := send(ctx, partitions, copies, settings, names...)
	if err != nil {
		return nil, c.unreachable(err)
	}
	for _, r := range created.Sorted() {
		if r.Err == nil || errors.Is(r.Err, kerr.TopicAlreadyExists) {
			continue
		}
		refusal := explainLimit(withReason(r.Err, r.ErrMessage))
		if errors.Is(r.Err, kerr.InvalidTopicException) {
			refusal = service.Fatal(refusal)
		}
		refusals = append(refusals, fmt.Errorf("create topic %s: %w", r.Topic, refusal))
	}
	return refusals, nil
}

// AdmitLargeRows raises the size limit of topics that were created under a smaller max_row_bytes.
func (c *Cluster) AdmitLargeRows(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	described, err := c.Admin.DescribeTopicConfigs(ctx, names...)
	if err != nil {
		return fmt.Errorf("read the settings of topics %v: %w", names, explain(err))
	}
	for _, topic := range described {
		for _, setting := range topic.Configs {
			if limit, _ := strconv.Atoi(setting.MaybeValue()); setting.Key != "max.message.bytes" || limit >= c.maxBatchBytes() {
				continue
			}
			if err := c.raiseLimit(ctx, c.Admin.AlterTopicConfigs, topic.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cluster) raiseLimit(ctx context.Context, send alterFunc, topic string) error {
	if err := alter(ctx, send, map[string]string{"max.message.bytes": strconv.Itoa(c.maxBatchBytes())}, topic); err != nil {
		return explainLimit(fmt.Errorf("raise max.message.bytes of topic %s to %d: %w", topic, c.maxBatchBytes(), err))
	}
	return nil
}

func (t Topic) rawID() [16]byte { return uuid.MustParse(t.ID) }
