package producer

import "time"

// A Kafka transaction commits after minCommit if the stream is idle, and after maxCommit if not. This sets
// the pace of the whole pipeline: the later stages pass each commit on at once, and it becomes one part in ClickHouse.
const (
	minCommit = 150 * time.Millisecond
	maxCommit = 175 * time.Millisecond
	// Changes that are backlogLag old anyway commit further apart. A commit costs the brokers
	// work in each partition that it touches, so each of those adds to the time.
	backlogLag         = 2 * time.Second
	minBacklogCommit   = time.Second
	maxBacklogCommit   = 4 * time.Second
	commitPerPartition = 10 * time.Millisecond
)

// pace is how long a Kafka transaction lasts if the stream is idle, and if it is not.
type pace struct{ least, most time.Duration }

// paceFor takes how far the stream is behind, and how many partitions the open transaction may have touched.
func paceFor(lag time.Duration, partitions int) pace {
	if lag <= backlogLag {
		return pace{minCommit, maxCommit}
	}
	return pace{minBacklogCommit, min(max(time.Duration(partitions)*commitPerPartition, minBacklogCommit), maxBacklogCommit)}
}
