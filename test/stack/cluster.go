package stack

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
)

// clusterSettings override those of one node. The short session lets a test see a dead broker replaced soon.
const clusterSettings = `
node.id=%d
controller.quorum.voters=%s
offsets.topic.replication.factor=3
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
min.insync.replicas=2
broker.session.timeout.ms=4000
log.cleaner.threads=1
log.cleaner.dedupe.buffer.size=2097152
`

const clusterNodes = 3

// StartBrokers starts a Kafka of three nodes. It returns them by their ids, and their addresses.
func (s *Stack) StartBrokers(ctx context.Context) (nodes []*Server, addresses string, err error) {
	var brokers, controllers, voters []string
	for id := range clusterNodes {
		var broker, controller int
		if err := s.ports.reserve(&broker, &controller); err != nil {
			return nil, "", err
		}
		brokers, controllers = append(brokers, loopback(broker)), append(controllers, loopback(controller))
		voters = append(voters, fmt.Sprintf("%d@%s", id, controllers[id]))
	}
	for id, address := range brokers {
		node := s.newServer("kafka")
		node.probe = func(ctx context.Context) error { return probeKafka(ctx, address) }
		settings := fmt.Appendf(nil, kafkaSettings, address, controllers[id], node.Dir)
		if err := node.installKafka(ctx, filepath.Join(s.tools.kafkaJars, "*"), fmt.Appendf(settings, clusterSettings, id, strings.Join(voters, ","))); err != nil {
			return nil, "", err
		}
		nodes = append(nodes, node)
	}
	return nodes, strings.Join(brokers, ","), StartTogether(ctx, nodes...)
}

func (s *Stack) startKafkaCluster(ctx context.Context) (err error) {
	if s.Brokers, s.KafkaBrokers, err = s.StartBrokers(ctx); err == nil {
		s.Kafka = s.Brokers[0]
	}
	return err
}

// StartTogether is for servers of which none is ready without a majority.
func StartTogether(ctx context.Context, servers ...*Server) error {
	var group errgroup.Group
	for _, server := range servers {
		group.Go(func() error { return server.Start(ctx) })
	}
	return group.Wait()
}
