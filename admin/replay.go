package admin

import (
	"context"
	"errors"
)

// Replay has the consumer rebuild the named tables and views from their topics, and returns when the new tables serve.
func (a Admin) Replay(_ context.Context, _ []string) error { return errors.ErrUnsupported }
