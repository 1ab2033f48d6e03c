package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kafkaSettings describe one node that is both broker and controller.
const kafkaSettings = `
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
log.cleaner.backoff.ms=1000
log.cleaner.dedupe.buffer.size=33554432
`

func (s *Stack) startApacheKafka(ctx context.Context, jars string) error {
	var broker, controller int
	if err := s.ports.reserve(&broker, &controller); err != nil {
		return err
	}
	s.newKafka(broker)
	config := s.Kafka.Dir + ".properties"
	settings := fmt.Appendf(nil, kafkaSettings, s.KafkaBrokers, loopback(controller), s.Kafka.Dir)
	if err := os.WriteFile(config, settings, 0o644); err != nil {
		return fmt.Errorf("write Kafka's configuration: %w", err)
	}
	java := func(args ...string) []string {
		return append([]string{
			"-Xms256m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
			"-cp", filepath.Join(jars, "*"),
		}, args...)
	}
	format := java("kafka.tools.StorageTool", "format", "--cluster-id", "treeline-local-stack-A", "--config", config)
	if err := run(exec.CommandContext(ctx, "java", format...)); err != nil {
		return fmt.Errorf("format Kafka's storage (it needs Java 17 or later; KAFKA=embedded needs none): %w", err)
	}
	s.Kafka.programs = []program{{
		name:       "Kafka",
		path:       "java",
		args:       java("kafka.Kafka", config),
		stopStatus: 128 + int(syscall.SIGTERM),
	}}
	return s.Kafka.Start(ctx)
}

func (s *Stack) startEmbeddedBroker(ctx context.Context) error {
	var port int
	if err := s.ports.reserve(&port); err != nil {
		return err
	}
	s.newKafka(port)
	s.Kafka.programs = []program{{
		name: "the embedded broker",
		path: s.opts.Devstack,
		args: []string{"broker", "--port", strconv.Itoa(port), "--dir", s.Kafka.Dir},
	}}
	return s.Kafka.Start(ctx)
}

func (s *Stack) newKafka(port int) {
	s.KafkaBrokers = loopback(port)
	s.Kafka = s.newServer("kafka")
	s.Kafka.probe = func(ctx context.Context) error { return probeKafka(ctx, s.KafkaBrokers) }
}

// probeKafka asks for more than an open port: a broker lists itself only once
// the controller lets it lead partitions.
func probeKafka(ctx context.Context, address string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if len(metadata.Brokers) == 0 {
		return errors.New("the broker has not joined its cluster")
	}
	return nil
}
