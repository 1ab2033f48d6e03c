package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"treeline/pkg/config"
	"treeline/pkg/service"
)

const minLag, maxLag = "min.compaction.lag.ms", "max.compaction.lag.ms"

// pausedLag is ten years. A broker leaves a partition alone unless some of its new records are older than minLag.
const pausedLag = "315360000000"

// alterBatch is how many topics one request may change.
const alterBatch = 1000

// ErrPaused reports a topic whose compaction waits for a copy that is out of sync.
var ErrPaused = errors.New("compaction is paused")

// Compaction sets when the brokers compact topics.
type Compaction struct {
	cluster *Cluster
	times   config.Forgetting
}

// Compaction follows the configuration's forget_after.
func (c *Cluster) Compaction() Compaction { return Compaction{c, c.config.Forgetting()} }

func (c Compaction) lags(layout Layout) map[string]string {
	lags := map[string]string{minLag: "0", maxLag: milliseconds(c.times.Compaction)}
	if layout == Data { // or a segment that has just been closed could be compacted before the readers have come to its end
		lags[minLag] = lags[maxLag]
	}
	return lags
}

// Pace gives a topic the settings that follow from forget_after, unless it has them or is paused.
func (c Compaction) Pace(ctx context.Context, topic string, layout Layout) error {
	wanted := c.lags(layout)
	wanted["delete.retention.ms"] = milliseconds(c.times.ErasureLife)
	if c.times.Compaction < time.Minute { // which is how long a broker keeps the files that it has compacted
		wanted["file.delete.delay.ms"] = milliseconds(c.times.Compaction / 4)
	}
	settings, err := c.cluster.readSettings(ctx, []string{topic})
	if err != nil {
		return err
	}
	if settings[topic][minLag] == pausedLag {
		return ErrPaused
	}
	maps.DeleteFunc(wanted, func(name, value string) bool { return settings[topic][name] == value })
	if len(wanted) == 0 {
		return nil
	}
	return c.set(ctx, wanted, []string{topic})
}

// Steering is what Steer has met.
type Steering struct {
	// Stragglers names, for each topic that has one, a broker whose copy is out of sync.
	Stragglers map[string]int32
	// Refusal is why Kafka does not let this user pause or resume some topic.
	Refusal error
}

// Steer pauses the compaction of the topics that have a straggler, and resumes that of the others.
func (c Compaction) Steer(ctx context.Context, layouts map[string]Layout) (Steering, error) {
	existing, stragglers, err := c.findStragglers(ctx, slices.Collect(maps.Keys(layouts)))
	if err != nil {
		return Steering{}, err
	}
	settings, err := c.cluster.readSettings(ctx, existing, minLag)
	if err != nil {
		return Steering{}, err
	}
	var pause []string
	resume := map[Layout][]string{}
	for _, name := range existing {
		_, straggles := stragglers[name]
		paused := settings[name][minLag] == pausedLag
		switch {
		case straggles && !paused:
			pause = append(pause, name)
		case paused && !straggles:
			resume[layouts[name]] = append(resume[layouts[name]], name)
		}
	}
	err = c.set(ctx, map[string]string{minLag: pausedLag, maxLag: pausedLag}, pause)
	for layout, names := range resume {
		err = cmp.Or(err, c.set(ctx, c.lags(layout), names))
	}
	if service.IsFatal(err) {
		return Steering{stragglers, err}, nil
	}
	return Steering{Stragglers: stragglers}, err
}

// findStragglers also says which of the topics exist.
func (c Compaction) findStragglers(ctx context.Context, names []string) (existing []string, stragglers map[string]int32, err error) {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}} // nil would ask for all
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, c.cluster.client)
	if err != nil {
		return nil, nil, c.cluster.unreachable(err)
	}
	stragglers = map[string]int32{}
	for _, topic := range response.Topics {
		if topic.ErrorCode != 0 || topic.Topic == nil {
			continue
		}
		existing = append(existing, *topic.Topic)
		for _, p := range topic.Partitions {
			for _, broker := range p.Replicas {
				if !slices.Contains(p.ISR, broker) {
					stragglers[*topic.Topic] = broker
				}
			}
		}
	}
	return existing, stragglers, nil
}

func (c Compaction) set(ctx context.Context, settings map[string]string, topics []string) (err error) {
	for batch := range slices.Chunk(topics, alterBatch) {
		if failure := alter(ctx, c.cluster.Admin.AlterTopicConfigs, settings, batch...); failure != nil && err == nil {
			err = fmt.Errorf("set %s: %w", strings.Join(slices.Sorted(maps.Keys(settings)), ", "), explainLimit(failure))
		}
	}
	return err
}
