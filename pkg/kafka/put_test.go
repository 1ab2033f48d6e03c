package kafka

import (
	"context"
	"testing"
)

func holds(t *testing.T, c *Cluster, topic string, keys ...string) {
	t.Helper()
	m := c.Map(topic)
	defer m.Close()
	must(t, m.Sync(t.Context()))
	for _, key := range keys {
		if string(m.Values[key]) != key {
			t.Errorf("the topic lacks %q, which Put has acknowledged; it holds %q", key, m.Values)
		}
	}
}

func TestPutAfterAFailure(t *testing.T) {
	_, c := stockBrokers(t, 1, 1)
	const topic = "p._control"
	put := func(ctx context.Context, key string) error { return c.Put(ctx, topic, key, []byte(key)) }
	_, err := c.Ensure(t.Context(), State, topic)
	must(t, err)
	must(t, put(t.Context(), "before"))

	over, cancel := context.WithCancel(t.Context())
	cancel()
	if put(over, "too late") == nil {
		t.Fatal("a Put has succeeded after its context had ended")
	}
	must(t, put(t.Context(), "after"))
	holds(t, c, topic, "before", "after")
}
