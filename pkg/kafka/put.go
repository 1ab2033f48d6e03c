package kafka

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Put writes one record to a topic that has one partition. A nil value deletes the key.
func (c *Cluster) Put(ctx context.Context, topic, key string, value []byte) error {
	client, err := c.putters.get(c, topic)
	if err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic, Key: []byte(key), Value: value}).FirstErr(); err != nil {
		c.putters.drop(topic, client)
		return fmt.Errorf("write to topic %s: %w", topic, explain(err))
	}
	return nil
}

// putters has a client for each topic that Put writes to.
//
// One that has failed is replaced, since it would refuse for good a topic that was created again. Making it forget the topic is not enough:
// it would number its records from 0 again, and the broker would acknowledge those as repeats, and drop them.
type putters struct {
	mu      sync.Mutex
	clients map[string]*kgo.Client
}

func (p *putters) get(c *Cluster, topic string) (*kgo.Client, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if client := p.clients[topic]; client != nil {
		return client, nil
	}
	client, err := c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.RecordDeliveryTimeout(10*time.Second), kgo.AllowIdempotentProduceCancellation())
	if err == nil {
		p.clients[topic] = client
	}
	return client, err
}

func (p *putters) drop(topic string, client *kgo.Client) {
	p.mu.Lock()
	current := p.clients[topic] == client // or another caller has dropped it
	if current {
		delete(p.clients, topic)
	}
	p.mu.Unlock()
	if current {
		client.Close()
	}
}

func (p *putters) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.clients {
		client.Close()
	}
	clear(p.clients)
}
