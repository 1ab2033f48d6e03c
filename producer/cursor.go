package producer

import (
	"fmt"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// cursor is where the stream stands, and the source of versions. It does no I/O.
//
// The slot repeats what followed its last confirmation. Each change is admitted once over all
// runs, provided that position commits together with the events of the changes that it counts.
type cursor struct {
	position      control.Position
	inTransaction bool
	xid           uint32
	// meeting says that the stream repeats what was published, and has yet to reach the checkpoint's commit.
	meeting bool
	// skip counts the changes of this transaction that were dealt with before a restart.
	skip int64
}

// begin starts a source transaction. It fails with a gapError if the stream is not the one that the position is from.
func (c *cursor) begin(m *message) error {
	c.inTransaction, c.xid = true, m.xid
	at := &c.position
	switch {
	case !c.meeting:
		at.Commit, at.CommitTime, at.Sent, c.skip = m.commit, m.time, 0, 0
	case m.commit == at.Commit && m.time == at.CommitTime:
		c.meeting, c.skip = false, at.Sent
	case m.commit >= at.Commit:
		// Skipping by position alone would drop a restored database's new commits.
		return gapError(fmt.Sprintf("the WAL no longer holds the last published commit, at %s, so the database was restored", at.Commit))
	}
	return nil
}

// admit reports whether the next change is new, and if so counts it as sent.
func (c *cursor) admit() bool {
	if c.meeting {
		return false
	}
	if c.skip > 0 {
		c.skip--
		return false
	}
	c.position.Sent++
	return true
}

// end finishes a source transaction.
func (c *cursor) end(m *message) {
	c.inTransaction = false
	if !c.meeting {
		c.position.End = m.end
	}
}

// between reports whether the stream is between source transactions that are new. Only then can marks and chunks be published.
func (c *cursor) between() bool { return !c.inTransaction && !c.meeting }

// versionAt returns a version for something that happened at the given source time.
func (c *cursor) versionAt(cause event.Time) event.Version {
	c.position.Version = c.position.Version.Next(event.Version(cause))
	return c.position.Version
}

// nextVersion returns a version for something that happened at no particular time.
func (c *cursor) nextVersion() event.Version { return c.versionAt(0) }

// commitVersion returns a version for something that happened in the last source transaction, or just after it.
func (c *cursor) commitVersion() event.Version { return c.versionAt(c.position.CommitTime) }
