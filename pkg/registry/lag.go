package registry

import (
	"errors"
	"fmt"
	"time"

	"treeline/pkg/event"
)

// errNotYet is a store's answer for an id that it lacks, if that may pass: a registry's node can lag behind the one that gave the id out.
var errNotYet = errors.New("the schema registry does not have it")

const (
	// lagLimit is how long a registry has to keep denying an id before the records that bear it count as damaged.
	lagLimit = 5 * time.Minute
	// A longer time than maxPause between two answers was an outage, which says nothing about the id.
	maxPause = 10 * time.Second
)

// absence is how long a store has been seen to lack an id.
type absence struct {
	last   time.Time
	lasted time.Duration
}

// extend adds an answer, and returns the error for it.
func (a *absence) extend(now time.Time) error {
	if !a.last.IsZero() {
		a.lasted += min(now.Sub(a.last), maxPause)
	}
	a.last = now
	if a.lasted >= lagLimit {
		return event.ErrUnknownSchema
	}
	return fmt.Errorf("%w; waiting up to %s for it to catch up, after which the record counts as damaged; check the registry's nodes", errNotYet, lagLimit)
}
