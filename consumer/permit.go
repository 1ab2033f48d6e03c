package consumer

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"treeline/pkg/warehouse"
)

// Kafka can tell a consumer that it still owns a topic, but the consumer may hang before its next statement arrives. So a
// statement that could lose rows depends on a name: a column for an ALTER, a table for an EXCHANGE. The owner makes the
// name, asks Kafka, and then sends the statement. A successor removes all such names before it does anything else.
// Either Kafka refuses the former owner, or the name was there for the successor to remove, and ClickHouse refuses it.

// permitComment starts the comment of a column that allows one ALTER. It is an alias, so it is not stored.
const permitComment = commentPrefix + "permit:"

func uniqueWord() string { return strings.ToLower(rand.Text()[:12]) }

// alter changes the table, unless another consumer has taken it over.
func (s *sink) alter(ctx context.Context, clause string) error {
	word := uniqueWord()
	permit, comment := "_treeline_permit_"+word, warehouse.Literal(permitComment+word)
	if err := s.alterUnfenced(ctx, "ADD COLUMN "+permit+" UInt8 ALIAS 0 COMMENT "+comment); err != nil {
		return err
	}
	err := s.claim.confirm(ctx, s.topic, s.partitions)
	// A Replicated database takes only clauses of one kind in a statement.
	switch {
	case err != nil:
	case strings.HasPrefix(clause, modifyComment):
		err = s.alterUnfenced(ctx, "COMMENT COLUMN "+permit+" "+comment+", "+clause)
	case strings.HasPrefix(clause, update) && s.ledger.replicated.Load():
		err = s.alterUnfenced(ctx, clause)
	default:
		if err = s.alterUnfenced(ctx, "DROP COLUMN "+permit+", "+clause); err == nil {
			return nil
		}
	}
	if left := s.alterUnfenced(ctx, "DROP COLUMN IF EXISTS "+permit); err == nil {
		return left
	}
	return err
}

// alterUnfenced is for a clause that does no harm if it comes late.
func (s *sink) alterUnfenced(ctx context.Context, clause string) error {
	return s.exec(ctx, "ALTER TABLE "+s.db.Name(s.table.Name)+" "+clause)
}

// revokePermits removes those among the columns, and reports whether there were any. One of them may just have been used.
func (s *sink) revokePermits(ctx context.Context, existing map[string]field) (found bool, err error) {
	for comment, f := range existing {
		if strings.HasPrefix(comment, permitComment) && err == nil {
			found, err = true, s.alterUnfenced(ctx, "DROP COLUMN IF EXISTS "+warehouse.Quote(f.Name))
		}
	}
	return found, err
}

// swapName returns a new name, from which a table can take the place of the one that serves.
func (s *sink) swapName() string { return swapPrefix + uniqueWord() + "_" + s.target.Table }

const swapPrefix = "_treeline_swap_"

func (s *sink) isSwapName(name string) bool {
	rest, isSwap := strings.CutPrefix(name, swapPrefix)
	_, table, _ := strings.Cut(rest, "_")
	return isSwap && table == s.target.Table
}

// replace gives the table's name to the one that is now called with, atomically. Users' materialized views follow the name.
func (s *sink) replace(ctx context.Context, with string) error {
	swap := s.swapName()
	if err := s.exec(ctx, "RENAME TABLE "+s.db.Name(with)+" TO "+s.db.Name(swap)); err != nil {
		return err
	}
	return s.exchange(ctx, swap)
}

// exchange is replace for a table that has a swapName already.
func (s *sink) exchange(ctx context.Context, swap string) error {
	if err := s.claim.confirm(ctx, s.topic, s.partitions); err != nil {
		return err
	}
	state, err := s.ledger.read(ctx)
	if err != nil {
		return err
	}
	if state.Tables[swap].UUID != s.table.UUID {
		return fmt.Errorf("the replacement of ClickHouse table %s was changed by someone else; starting again from the ledger", s.table.Name)
	}
	if err := s.exec(ctx, "EXCHANGE TABLES "+s.db.Name(s.table.Name)+" AND "+s.db.Name(swap)); err != nil {
		return err
	}
	return s.drop(ctx, swap)
}
