package producer

import (
	"context"
	"errors"
	"time"

	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/postgres"
)

// A repair is a load of some keys: read between source transactions, behind the barrier, and outranked by the events that follow.

// mend carries out the repairs that the board held at its last reading. One that has to wait stands until a later mark.
func (p *producer) mend(ctx context.Context) error {
	for _, t := range p.tables {
		repairs, err := p.Board.Repairs(t.Name)
		if err != nil {
			return err
		}
		for _, r := range repairs {
			// Until the stream has passed the asking, a version could lose to that of the wrong row.
			if r.At > p.position.CommitTime || !t.Whole() || len(t.writers) > 0 || time.Now().Before(t.nextChunk) {
				continue
			}
			if passed, err := p.passBarrier(ctx, maxCommit); !passed {
				return err
			}
			if err := p.mendTable(ctx, t, r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *producer) mendTable(ctx context.Context, t *table, r control.Repair) error {
	switch err := p.republish(ctx, t, r.Rows); {
	case errors.Is(err, errAltered), postgres.Code(err) == postgres.LockNotAvailable:
		t.nextChunk = time.Now().Add(troublePause)
		return nil
	case p.reader.tableFault(err): // verify finds the rows as they were, and goes on to stronger means
		p.Log.Warn("rows that verify asked for cannot be read", "table", t.Name, "error", withoutValues(err))
	case err != nil:
		return err
	default:
		p.Log.Info("rows published again, as verify asked", "table", t.Name, "rows", len(r.Rows))
	}
	return p.Board.WithdrawRepair(ctx, t.Name, r)
}

// republish commits a read for each of the rows that exists, and a delete for each that does not.
func (p *producer) republish(ctx context.Context, t *table, rows []control.RepairRow) error {
	var asked [][]cell
	for _, row := range rows {
		if cells := t.keyCells(row); cells != nil {
			asked = append(asked, cells)
		}
	}
	for len(asked) > 0 {
		found, err := p.readByKey(ctx, t, asked[:min(len(asked), maxWaitingRows)])
		if err != nil {
			return err
		}
		for n, cells := range found {
			op := event.Read
			if cells == nil {
				op, cells = event.Delete, asked[n]
			}
			if err := p.publish(ctx, t, op, origin{time: p.position.CommitTime, read: true}, cells); err != nil {
				return err
			}
		}
		p.runAhead(t)
		if err := p.commit(ctx); err != nil {
			return err
		}
		asked = asked[len(found):]
	}
	return nil
}

// keyCells returns a row that holds only the key, or nil if the table's key has changed since the asking.
func (t *table) keyCells(row control.RepairRow) (cells []cell) {
	for i, f := range row.Fields(&t.Schema) {
		if cells = append(cells, cell{state: isNull}); !f.IsNull() {
			cells[i] = cell{state: isText, text: t.Schema.Columns[i].Type.AppendSource([]byte{}, f)}
		}
	}
	return cells
}
