// Package kafka owns the safe use of Kafka: clients that read only committed
// records and never skip any, transactions that fail as a whole, and topics with one owner each.
package kafka

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"treeline/pkg/config"
)

// Cluster is a connection for administration and for writes outside transactions. Other clients are made from it.
type Cluster struct {
	config   *config.Config
	security []kgo.Opt
	client   *kgo.Client
	Admin    *kadm.Client
	putters  putters
	// capable says that the brokers have passed CheckFeatures.
	capable atomic.Bool
}

// Connect makes a client. It dials on first use.
func Connect(c *config.Config) (*Cluster, error) {
	security, err := securityOptions(c.Kafka)
	if err != nil {
		return nil, err
	}
	cluster := &Cluster{config: c, security: security, putters: putters{clients: map[string]*kgo.Client{}}}
	client, err := cluster.newClient()
	if err != nil {
		return nil, config.Invalid(fmt.Errorf("kafka.brokers: %w", err))
	}
	cluster.client, cluster.Admin = client, kadm.NewClient(client)
	return cluster, nil
}

// Close closes this connection, but not the feeds and writers made from it.
func (c *Cluster) Close() {
	c.putters.close()
	c.client.Close()
}

func (c *Cluster) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(c.config.Kafka.Brokers...),
		kgo.ClientID(c.config.Name),
		kgo.DisableClientMetrics(),
		// The default of 5 s would be the delay before a new topic can be used, and the age of what Admin reports.
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryTimeout(10 * time.Second),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Duration(tries)*50*time.Millisecond, time.Second) }),
	}, c.security, options)...)
}

func (c *Cluster) unreachable(err error) error {
	brokers := strings.Join(c.config.Kafka.Brokers, ",")
	if remedy(err) != "" || errors.As(err, new(loginError)) {
		return fmt.Errorf("ask Kafka at %s: %w", brokers, explain(err))
	}
	return fmt.Errorf("ask Kafka at %s: %w; check kafka.brokers and that the brokers are up", brokers, err)
}
