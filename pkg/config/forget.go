package config

import "time"

// Forgetting divides forget_after among the steps by which a value, and then its tombstone, goes. The longest way is a delete's on a topic:
// it stays for Grace, is erased in the next Round, is compacted, and leaves an erasure that has to outlast ErasureLife and be compacted too.
type Forgetting struct {
	// Round is the time between two looks at a topic, a table or a store.
	Round time.Duration
	// Grace is how long a delete stays on its topic at least. A reader that is further behind may have to start over.
	Grace time.Duration
	// Compaction is how old a record is when the broker compacts it. It is under a Round, so that each round can close a segment.
	Compaction time.Duration
	// ErasureLife is how long a record without a value stays once it has been compacted.
	ErasureLife time.Duration
	// Look is the time between two looks for a broker's copy that is out of sync. It is well under ErasureLife.
	Look time.Duration
}

const minForgetAfter = time.Second

// Forgetting returns the steps for forget_after.
func (c *Config) Forgetting() Forgetting {
	const day = 24 * time.Hour
	round, life := c.ForgetAfter/8, min(max(c.ForgetAfter/7, time.Second), day)
	return Forgetting{Round: round, Grace: 3 * round, Compaction: min(c.ForgetAfter/10, day), ErasureLife: life, Look: min(life/4, time.Minute)}
}

// FirstRound is the time from a process's start to its first round. It is not a whole Round, or one that is restarted daily would have none.
func (f Forgetting) FirstRound() time.Duration { return min(f.Round, 10*time.Minute) }
