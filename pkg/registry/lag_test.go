package registry

import (
	"errors"
	"testing"
	"time"

	"treeline/pkg/event"
)

func TestAnIDIsGivenUpOnlyAfterLongDenial(t *testing.T) {
	var a absence
	now := time.Unix(1, 0)
	for _, pause := range []time.Duration{0, time.Second, time.Hour} {
		now = now.Add(pause)
		if err := a.extend(now); !errors.Is(err, errNotYet) {
			t.Fatalf("after a pause of %s: %v", pause, err)
		}
	}
	var err error
	for range lagLimit / time.Second {
		now = now.Add(time.Second)
		err = a.extend(now)
	}
	if !errors.Is(err, event.ErrUnknownSchema) {
		t.Errorf("got %v", err)
	}
}
