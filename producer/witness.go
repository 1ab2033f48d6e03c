package producer

import (
	"context"
	"crypto/rand"
	"slices"

	"treeline/pkg/event"
)

// A reading of rows can show a commit that the stream has not reached, and that a crash or a failover may yet undo.
// So a message follows it through the WAL before the rows commit. Its own commit flushes the WAL, and a stream that never
// meets it is from a server that has lost those commits. When it comes back, the views can show the rows.

// witness is the last such message.
type witness struct {
	// upTo is the last version given before it was sent.
	upTo event.Sequence
	// inherited says that the checkpoint's is an earlier run's, which has to be met before it is replaced.
	inherited bool
	message   string
}

// sendWitness follows the rows that were read since the last one.
func (p *producer) sendWitness(ctx context.Context) error {
	if !slices.ContainsFunc(p.tables, func(t *table) bool { return t.lastRead > p.witness.upTo }) {
		return nil
	}
	p.witness.message, p.witness.upTo = rand.Text(), event.Sequence(p.position.Version)
	if !p.witness.inherited {
		p.position.Witness = p.witness.message
	}
	return p.emit(ctx, p.witness.message)
}

// meetWitness takes one of the pipeline's messages from the WAL.
func (p *producer) meetWitness(message string) {
	switch {
	case p.witness.inherited && message == p.position.Witness:
		p.position.Witness, p.witness.inherited = p.witness.message, false
	case message == p.witness.message:
		p.returned = &probe{passed: p.witness.upTo}
		if !p.witness.inherited {
			p.position.Witness = ""
		}
	}
}

// checkWitness is called when the stream has passed all that earlier runs sent.
func (p *producer) checkWitness() {
	if !p.witness.inherited {
		return
	}
	p.position.Witness, p.witness.inherited = "", false
	for _, t := range p.tables {
		p.reload(t, "PostgreSQL has lost commits that rows read from it may have shown")
	}
}
