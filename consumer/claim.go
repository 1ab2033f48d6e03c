package consumer

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"treeline/pkg/kafka"
)

// claim is the group's committed offsets for an assignment. Kafka takes a commit only from the topic's owner, so each one is a fence.
//
// The offsets hold the intent of the inserter that leads. That of one which follows it, for a twin or a backfill, comes after a semicolon in the note.
type claim struct {
	member     *kafka.Member
	topic      kafka.Topic
	partitions []int32

	mu      sync.Mutex
	offsets [2][]kafka.Offset // by slot
}

type slot int

const (
	leading slot = iota
	following
)

func readClaim(ctx context.Context, member *kafka.Member, topic kafka.Topic, partitions []int32) (*claim, error) {
	committed, err := member.Committed(ctx, topic)
	if err != nil {
		return nil, err
	}
	c := &claim{member: member, topic: topic, partitions: partitions}
	for _, p := range partitions {
		leaderNote, follower, _ := strings.Cut(committed[p].Note, ";")
		start, followerNote, _ := strings.Cut(follower, " ")
		followerAt, _ := strconv.ParseInt(start, 10, 64) // without a note it is not used
		leaderAt := max(committed[p].At, 0)              // it is -1 before the first commit
		c.offsets[leading] = append(c.offsets[leading], kafka.Offset{At: leaderAt, Note: leaderNote})
		c.offsets[following] = append(c.offsets[following], kafka.Offset{At: followerAt, Note: followerNote})
	}
	return c, nil
}

func (c *claim) committed(s slot) []kafka.Offset {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.offsets[s]
}

// commit replaces one slot's offsets.
func (c *claim) commit(ctx context.Context, s slot, offsets []kafka.Offset) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offsets[s] = offsets
	return c.send(ctx)
}

// confirm fails unless this process still owns the topic. It keeps the intents.
func (c *claim) confirm(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.send(ctx)
}

func (c *claim) send(ctx context.Context) error {
	both := slices.Clone(c.offsets[leading])
	for i, follower := range c.offsets[following] {
		both[i].Partition = c.partitions[i]
		if follower.Note != "" {
			both[i].Note += ";" + strconv.FormatInt(follower.At, 10) + " " + follower.Note
		}
	}
	return c.member.Commit(ctx, c.topic, both)
}
