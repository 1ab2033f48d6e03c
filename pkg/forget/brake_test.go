package forget

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"treeline/pkg/kafka"
)

// straggle gives the topic a second copy, on broker 7, which is out of sync for as long as the result is true.
func (b *bench) straggle() *atomic.Bool {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.fake.ListenAddrs()...))
	b.must(err)
	defer client.Close()
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &b.topic.Name}}}
	response, err := request.RequestWith(b.Context(), client)
	b.must(err)
	partition := &response.Topics[0].Partitions[0]
	partition.Replicas = append(partition.Replicas, 7)
	away := new(atomic.Bool)
	away.Store(true)
	b.fake.ControlKey(int16(kmsg.Metadata), func(r kmsg.Request) (kmsg.Response, error, bool) {
		b.fake.KeepControl()
		topics := r.(*kmsg.MetadataRequest).Topics
		return response, nil, away.Load() && len(topics) == 1 && topics[0].Topic != nil && *topics[0].Topic == b.topic.Name
	})
	return away
}

func (b *bench) startBrake() *Brake {
	brake, err := StartBrake(b.Context(), b.env, "p.owner", map[string]kafka.Layout{b.topic.Name: kafka.Data})
	b.must(err)
	b.Cleanup(brake.Stop)
	return brake
}

func (b *bench) notice(brake *Brake) string {
	_, reports, err := b.env.Board.Read(b.Context())
	b.must(err)
	return reports[brake.subject].Text
}

func (b *bench) minLag() string {
	described, err := b.env.Kafka.Admin.DescribeTopicConfigs(b.Context(), b.topic.Name)
	b.must(err)
	for _, setting := range described[0].Configs {
		if setting.Key == "min.compaction.lag.ms" {
			return setting.MaybeValue()
		}
	}
	return ""
}

func TestPauseOutlastsItsProcess(t *testing.T) {
	b := newBench(t, 240*time.Hour)
	away := b.straggle()
	first := b.startBrake()
	first.Stop()
	if lag, notice := b.minLag(), b.notice(first); lag != "315360000000" || !strings.Contains(notice, "broker 7's copy of p.t is out of sync, so compaction is paused") {
		t.Fatalf("with a straggler the lag is %s, and the notice %q", lag, notice)
	}
	away.Store(false)
	if notice, lag := b.notice(b.startBrake()), b.minLag(); lag != "86400000" || notice != "" {
		t.Fatalf("without a straggler the lag is %s, and the notice %q", lag, notice)
	}
}

func TestRefusedPause(t *testing.T) {
	b := newBench(t, 240*time.Hour)
	b.straggle()
	b.fake.ControlKey(int16(kmsg.IncrementalAlterConfigs), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response := request.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
		response.Resources = []kmsg.IncrementalAlterConfigsResponseResource{{ErrorCode: kerr.TopicAuthorizationFailed.Code}}
		return response, nil, true
	})
	if notice := b.notice(b.startBrake()); !strings.Contains(notice, "cannot be paused") || !strings.Contains(notice, "empty its data") {
		t.Fatalf("the notice is %q", notice)
	}
}

func TestErasuresWaitForTheStraggler(t *testing.T) {
	b := newBench(t, time.Second)
	b.write("-a")
	away := b.straggle()
	b.startBrake()
	janitor := NewJanitor(b.env, b.writer, Topic{Name: b.topic.Name, Layout: kafka.Data, Judge: Events(lookUp)})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { janitor.Run(ctx) })
	time.AfterFunc(time.Second, func() { away.Store(false) })
	for erased := false; !erased; {
		select {
		case chore := <-janitor.Chores():
			if away.Load() {
				t.Fatal("a paused topic had a round")
			}
			erased = chore.keys != nil
		case <-ctx.Done():
			t.Fatal("the delete was never erased")
		}
	}
}
