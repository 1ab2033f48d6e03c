package kafka

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAgeLeavesOutTheWaitForMarkers(t *testing.T) {
	fake, c := stockBrokers(t, 1, 1)
	const topic = "p.public.t"
	_, err := c.Ensure(t.Context(), Data, topic)
	must(t, err)
	w, err := c.NewWriter(t.Context(), slog.Default(), "p.producer", topic)
	must(t, err)
	defer w.Close()
	w.Write(topic, 0, []byte("first"), nil)
	_, err = w.Commit()
	must(t, err)

	var answered atomic.Pointer[time.Time]
	fake.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		time.Sleep(50 * time.Millisecond)
		answered.Store(new(time.Now()))
		return nil, nil, false
	})
	w.Write(topic, 0, []byte("second"), nil)
	if age, open := w.Age(), time.Since(*answered.Load()); age > open {
		t.Errorf("the transaction is %s old, though it could take no record until %s ago", age, open)
	}
}
