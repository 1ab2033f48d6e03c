package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"treeline/pkg/service"
)

// With safeCopies, of which safeInSync have each write, one broker can be lost or away.
const safeCopies, safeInSync = 3, 2

// Flaw is a setting of an existing topic that can lose records.
type Flaw struct {
	Topic string
	// Setting is the name of the one that is Now, and has to be Wanted.
	Setting, Now, Wanted string
	// Certain says that records are lost in time, even if no broker fails.
	Certain bool
}

func (f Flaw) Error() string {
	return fmt.Sprintf("topic %s has %s=%s, so it can lose records; run kafka-configs.sh --alter --topic %[1]s --add-config '%[2]s=[%[4]s]'", f.Topic, f.Setting, f.Now, f.Wanted)
}

// findFlaws judges a topic's settings. One that the brokers do not show is taken to be right.
func findFlaws(topic string, settings map[string]string, copies int, changelog bool, erasureLife time.Duration) (flaws []Flaw) {
	want := func(setting, wanted string, certain bool, right func(now string) bool) {
		if now, shown := settings[setting]; shown && !right(now) {
			flaws = append(flaws, Flaw{Topic: topic, Setting: setting, Now: now, Wanted: wanted, Certain: certain})
		}
	}
	atLeast := func(least int64) func(string) bool {
		return func(now string) bool { n, _ := strconv.ParseInt(now, 10, 64); return n >= least }
	}
	compacts, expires := strings.Contains(settings["cleanup.policy"], "compact"), strings.Contains(settings["cleanup.policy"], "delete")
	want("cleanup.policy", "compact", true, func(string) bool { return compacts })
	if compacts && expires {
		for _, limit := range []string{"retention.ms", "retention.bytes"} {
			want(limit, "-1", true, func(now string) bool { return strings.HasPrefix(now, "-") })
		}
	}
	// Only a changelog's reader, which resumes from a disk, can miss a delete: readers of events need no erasure, and the other topics are read whole.
	want("delete.retention.ms", milliseconds(erasureLife), changelog, atLeast(erasureLife.Milliseconds()))
	if copies >= safeCopies {
		want("min.insync.replicas", strconv.Itoa(safeInSync), false, atLeast(safeInSync))
	}
	if copies > 1 {
		want("unclean.leader.election.enable", "false", false, func(now string) bool { return now == "false" })
	}
	return flaws
}

// Audit is what is wrong with some topics.
type Audit struct {
	Flaws []Flaw
	// Thin lists those with fewer copies than new topics get. Only a reassignment adds some.
	Thin []string
	// Hidden lists those whose settings this user may not read.
	Hidden []string
}

// ThinError describes Thin, or is nil.
func (a Audit) ThinError() error {
	if a.Thin == nil {
		return nil
	}
	return fmt.Errorf("too few brokers have a copy of topics %s, so the loss of one can lose changes; add copies with kafka-reassign-partitions.sh, or accept their number in kafka.replication_factor",
		strings.Join(a.Thin, ", "))
}

// Audit changes nothing. It leaves out the topics that do not exist.
func (c *Cluster) Audit(ctx context.Context, names ...string) (a Audit, err error) {
	metadata, err := c.Admin.Metadata(ctx, names...)
	if err != nil {
		return a, c.unreachable(err)
	}
	existing := slices.DeleteFunc(metadata.Topics.Names(), func(name string) bool { return metadata.Topics[name].Err != nil })
	wanted := int(c.config.Kafka.ReplicationFactor)
	if wanted < 0 && len(metadata.Brokers) >= safeCopies {
		wanted = safeCopies
	}
	settings, err := c.readSettings(ctx, existing)
	for _, name := range existing {
		copies := metadata.Topics[name].Partitions.NumReplicas()
		if copies < min(wanted, safeCopies) {
			a.Thin = append(a.Thin, name)
		}
		if settings[name] == nil {
			a.Hidden = append(a.Hidden, name)
		}
		_, changelog := c.config.ChangelogView(name)
		a.Flaws = append(a.Flaws, findFlaws(name, settings[name], copies, changelog, c.config.Forgetting().ErasureLife)...)
	}
	return a, err
}

// readSettings reads all settings, or only some. It leaves out the topics that it is refused, where Admin would fail for all.
func (c *Cluster) readSettings(ctx context.Context, names []string, only ...string) (map[string]map[string]string, error) {
	all := map[string]map[string]string{}
	if len(names) == 0 {
		return all, nil
	}
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: only})
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, c.unreachable(err)
	}
	for _, topic := range response.Resources {
		if topic.ErrorCode != 0 {
			continue
		}
		all[topic.ResourceName] = map[string]string{}
		for _, setting := range topic.Configs {
			if setting.Value != nil {
				all[topic.ResourceName][setting.Name] = *setting.Value
			}
		}
	}
	return all, nil
}

// Mend corrects the flaws of those topics that exist. If it is refused, it fails for one that is certain to lose records, and warns of the others.
func (c *Cluster) Mend(ctx context.Context, log *slog.Logger, names ...string) error {
	audit, err := c.Audit(ctx, names...)
	if err != nil {
		return err
	}
	if err := audit.ThinError(); err != nil {
		log.Warn("going on with too few copies", "error", err)
	}
	for _, f := range slices.Backward(audit.Flaws) { // the limits come before a policy that would enforce them
		err := alter(ctx, c.Admin.AlterTopicConfigs, map[string]string{f.Setting: f.Wanted}, f.Topic)
		refusal, refused := errors.AsType[*kerr.Error](err)
		switch {
		case err == nil:
			log.Warn("changed a setting that could lose records", "topic", f.Topic, "setting", f.Setting, "from", f.Now, "to", f.Wanted)
		case !refused || refusal.Retriable:
			return fmt.Errorf("set %s of topic %s: %w", f.Setting, f.Topic, err)
		case f.Certain:
			return service.Fatal(fmt.Errorf("%w; Kafka does not let this user do it (%s)", f, refusal.Message))
		default:
			log.Warn("going on with a setting that Kafka does not let this user change", "error", f)
		}
	}
	return nil
}

// alter changes some settings together, in each of the topics. It returns the first refusal.
func alter(ctx context.Context, send alterFunc, settings map[string]string, topics ...string) error {
	var changes []kadm.AlterConfig
	for name, value := range settings {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	results, err := send(ctx, changes, topics...)
	for _, r := range results {
		err = cmp.Or(err, withReason(r.Err, r.ErrMessage))
	}
	return err
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }

// durability returns the number of copies for a new topic, or -1 for the brokers' own, and adds to its
// settings how many must have each write. Where the brokers' defaults are safe already, they stay.
func (c *Cluster) durability(ctx context.Context, name string, settings map[string]*string) (copies int16, err error) {
	metadata, err := c.Admin.BrokerMetadata(ctx)
	if err != nil {
		return 0, c.unreachable(err)
	}
	copies = c.config.Kafka.ReplicationFactor
	if copies < safeCopies && (copies > 0 || len(metadata.Brokers) < safeCopies) {
		return copies, nil
	}
	// Only a user who may read the topic's settings is told the defaults. The real request reports any refusal.
	trial, _ := c.Admin.ValidateCreateTopics(ctx, 1, copies, nil, name)
	if copies < 0 {
		copies = max(trial[name].ReplicationFactor, safeCopies)
	}
	inSync := trial[name].Configs["min.insync.replicas"]
	if n, _ := strconv.Atoi(inSync.MaybeValue()); n < safeInSync {
		settings["min.insync.replicas"] = new(strconv.Itoa(safeInSync))
	}
	return copies, nil
}
