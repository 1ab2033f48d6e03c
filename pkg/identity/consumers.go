package identity

import (
	"context"
	"fmt"
	"log/slog"

	"treeline/pkg/service"
	"treeline/pkg/warehouse"
)

// group compares the consumers' group with one ClickHouse. A consumer commits only offsets that its ledger
// has reached. So committed <= arrived, unless that ClickHouse is another one, or has just lost its data.
type group struct {
	members int
	// begun says that some consumer has committed offsets, if only the zeros that start its first batch.
	begun bool
	// committed is the sum of the group's offsets, and arrived that of the ledger's positions in the same topics.
	committed, arrived int64
}

// elsewhere reports whether the topics have been read, and none of it is in this ClickHouse.
func (g group) elsewhere() bool { return g.begun && g.arrived == 0 }

func (g group) ahead() bool { return g.members > 0 && (g.committed > g.arrived || g.elsewhere()) }

func (g *Guard) readGroup(ctx context.Context, db *warehouse.DB) (group, error) {
	state, err := g.cluster.DescribeGroup(ctx, g.config.ConsumerGroup()) // first, since both only rise
	if err != nil || len(state.Offsets) == 0 {
		return group{}, err
	}
	owners, err := db.ReadOwners(ctx)
	if err != nil {
		return group{}, err
	}
	arrived := map[string]int64{}
	for _, owner := range owners {
		for topicID, position := range owner.Positions {
			arrived[topicID] = max(arrived[topicID], position)
		}
	}
	read := group{members: state.Members, begun: true}
	for topicID, offset := range state.Offsets {
		read.committed, read.arrived = read.committed+offset, read.arrived+arrived[topicID]
	}
	return read, nil
}

func (s *survey) checkConsumers(ctx context.Context) error {
	if s.brokers == nil || s.db == nil {
		return nil
	}
	_, err := s.watchGroup(ctx, s.db)
	return err
}

// watchGroup refuses a group whose members get on while nothing arrives in db. It is in doubt if they are ahead, but stand still.
func (g *Guard) watchGroup(ctx context.Context, db *warehouse.DB) (inDoubt bool, err error) {
	var first *group
	elsewhere, err := g.offsets.rises(ctx, func() (int64, error) {
		now, err := g.readGroup(ctx, db)
		if first == nil {
			first = &now
		}
		if inDoubt = now.ahead() && now.arrived == first.arrived; !inDoubt {
			return 0, err
		}
		return now.committed, nil
	})
	if elsewhere {
		err = refuse(fmt.Errorf("the topics of %s belong to another pipeline: the consumers in group %s are filling a ClickHouse database that is not the one of clickhouse.url; "+
			"correct clickhouse.url, or %s. To move to this ClickHouse, stop those consumers first", g.config.Name, g.config.ConsumerGroup(), ownName))
	}
	return inDoubt, err
}

// AwaitGroup returns nil once a consumer of db may join the group: it has no members, or they fill db too.
func (g *Guard) AwaitGroup(ctx context.Context, log *slog.Logger, db *warehouse.DB) error {
	for tries := 0; ; tries++ {
		if inDoubt, err := g.watchGroup(ctx, db); err != nil || !inDoubt {
			return err
		}
		if tries == 0 {
			log.Warn("not joining the group yet: its members have stored rows that this ClickHouse lacks; waiting until they leave, or are seen to fill it", "group", g.config.ConsumerGroup())
		}
		if err := service.Sleep(ctx, readEvery); err != nil {
			return err
		}
	}
}
