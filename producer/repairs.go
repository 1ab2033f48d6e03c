package producer

import (
	"context"
	"errors"
	"log/slog"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// repairs carries out verify's requests to publish some rows again. They stand on the board, so it keeps no state.
//
// A repair is a load of some keys: read between source transactions, behind the barrier, and outranked by the events that follow.
type repairs struct {
	log       *slog.Logger
	board     *control.Board
	tables    []*table
	cursor    *cursor
	barrier   *barrier
	reader    *reader
	publisher *publisher
	commit    func(context.Context) error
}

// carryOut takes the repairs that the board held at its last reading. One that has to wait stands until a later probe.
func (r *repairs) carryOut(ctx context.Context) error {
	targets := r.board.RepairTargets()
	for _, t := range r.tables {
		if !targets[t.Name] || !t.Whole() {
			continue
		}
		standing, err := r.board.Repairs(t.Name)
		if err != nil {
			return err
		}
		for _, repair := range standing {
			// Until the stream has passed the asking, a version could lose to that of the wrong row.
			if repair.At > r.cursor.position.CommitTime {
				continue
			}
			if err := r.carryOutOne(ctx, t, repair); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *repairs) carryOutOne(ctx context.Context, t *table, repair control.Repair) error {
	switch err := r.republish(ctx, t, repair.Rows); {
	case errors.Is(err, errAltered), mustWait(err):
		return nil
	case r.reader.tableFault(err): // verify finds the rows as they were, and goes on to stronger means
		r.log.Warn("rows that verify asked for cannot be read", "table", t.Name, "error", withoutValues(err))
	case err != nil:
		return err
	default:
		r.log.Info("rows published again, as verify asked", "table", t.Name, "rows", len(repair.Rows))
	}
	return r.board.WithdrawRepair(ctx, t.Name, repair)
}

// republish commits a read for each of the rows that exists, and a delete for each that does not.
func (r *repairs) republish(ctx context.Context, t *table, rows []control.RepairRow) error {
	if err := r.barrier.passFor(ctx, t); err != nil {
		return err
	}
	var keys []rowKey
	for _, row := range rows {
		if key := decodeKey(&t.Schema, row.Key); key != nil { // the table's key may have changed since the asking
			keys = append(keys, key)
		}
	}
	for len(keys) > 0 {
		read, err := r.reader.readByKey(ctx, t, keys[:min(len(keys), maxWaitingRows)])
		if err != nil {
			return err
		}
		for n, found := range read.rows {
			if err := r.publisher.republish(ctx, t, event.Read, keys[n], found); err != nil {
				return err
			}
		}
		if err := r.commit(ctx); err != nil {
			return err
		}
		keys = keys[len(read.rows):]
	}
	return nil
}
