package enricher

import "time"

// pace keeps a large move from running far ahead of the consumer, since the view's other changes queue behind it in the topic.
// It counts from the move's start, so an older backlog does not stop the move. Nor does a flood of those other changes.
type pace struct {
	// records and bytes are what the view has written. ahead is the records that the consumer has not made up for.
	records, bytes, ahead int64
	// passing is the records that were written while the move was held.
	passing int64
	held    bool
	// taken is the sum of the consumer's committed offsets.
	taken           int64
	heard, advanced time.Time
}

const (
	// leadBytes makes about two of the consumer's batches: the one that it is inserting, and the next.
	// recordBytes is what a record costs it beside its size.
	leadBytes   = 20 << 20
	recordBytes = 300
	// A consumer that takes nothing for patience is not waited for.
	patience = 5 * time.Second
)

func (p *pace) wrote(bytes int) {
	p.records++
	p.ahead++
	p.bytes += int64(bytes) + recordBytes
	if p.held {
		p.passing++
	}
}

func (p *pace) hear(taken int64, now time.Time) {
	switch {
	case p.heard.IsZero():
		p.advanced = now
	case taken > p.taken:
		p.ahead, p.advanced = max(p.ahead-(taken-p.taken), 0), now
	}
	p.taken, p.heard = max(p.taken, taken), now
}

// holds decides on the next step.
func (p *pace) holds() bool {
	p.held = 2*p.passing < p.records && p.ahead*(p.bytes/p.records) > leadBytes && p.heard.Sub(p.advanced) < patience
	return p.held
}
