package life

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"treeline/consumer/layout"
	"treeline/consumer/once"
	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/warehouse"
)

var target = config.Target{Table: "t", Topic: "topic"}

// trial is a world, a source that changes it, and a consumer that drives this package and package once as the real one does.
type trial struct {
	*testing.T
	*world
	replay event.RequestID
	// added is the user's column that the serving table has to have.
	added string
	// changesFrom is the offset from which a materialized view has to see every change. A rebuild that another overtakes loses its own.
	changesFrom int
}

func newTrial(t *testing.T, seed uint64) *trial {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 14)), faulty: true, tables: map[string]*storedTable{}, ledger: map[string]warehouse.Entry{},
		seen: map[int64]int{}, seenTokens: map[string]bool{}, offsets: [2][]kafka.Offset{{{}}, {{}}},
	}
	w.schemas = []*event.Schema{{Topic: target.Topic, Epoch: 1, Revision: 1, Columns: []column.Column{{ID: 1, Name: "id", Key: 1}, {ID: 2, Name: "v"}}}}
	return &trial{T: t, world: w}
}

func (r *trial) publish(e record) {
	e.schema = event.SchemaID(len(r.schemas) - 1)
	r.topic = append(r.topic, e)
}

// disturb lets the source, the operator, the user or a former owner do something.
func (r *trial) disturb() {
	schema := *r.schemas[len(r.schemas)-1]
	serving := r.tables[target.Table]
	switch choice := r.random.IntN(24); {
	case choice < 2: // a column or the key is renamed
		schema.Revision, schema.Columns = schema.Revision+1, slices.Clone(schema.Columns)
		schema.Columns[choice].Name = r.newName()
		r.schemas = append(r.schemas, &schema)
		r.publish(record{mark: true})
	case choice == 2:
		if serving == nil || serving.Epoch < schema.Epoch {
			r.changesFrom = len(r.topic)
		}
		schema.Revision++
		schema.Epoch = event.Epoch(schema.Revision)
		r.schemas = append(r.schemas, &schema)
		r.publish(record{})
	case choice == 3:
		r.replay += 100
	case choice == 4 && serving != nil && len(r.late) == 0:
		r.added = "`" + r.newName() + "` UInt8"
		serving.added = r.added
	case choice < 8 && len(r.late) > 0:
		_ = r.late[0]() // nobody hears the answer
		r.late = r.late[1:]
	case choice < 14:
		r.publish(record{mark: true})
	default:
		r.publish(record{isChange: true})
	}
	r.checkServing()
}

// checkServing holds at every moment: the table that readers use has all rows of its epoch up to its position.
func (r *trial) checkServing() {
	t := r.tables[target.Table]
	if t == nil {
		if len(r.seen) > 0 {
			r.Fatal("the serving table is gone")
		}
		return
	}
	for offset, e := range r.topic[:r.ledger[t.UUID].Position] {
		if !e.mark && r.schemas[e.schema].Epoch == t.Epoch && !t.rows[int64(offset)] {
			r.Fatalf("the serving table lacks row %d", offset)
		}
	}
}

func (r *trial) settle(wishes Wishes, next func(Facts) Plan) (Facts, error) {
	for range 100 {
		f := r.survey(wishes)
		plan := next(f)
		if plan.Steps == nil {
			return f, nil
		}
		if len(r.late) > 0 && r.random.IntN(3) == 0 { // just after the facts were read
			_ = r.late[0]()
			r.late = r.late[1:]
		}
		for _, step := range plan.Steps {
			err := r.take(step)
			if r.checkServing(); err != nil {
				return f, err
			}
		}
	}
	r.Fatal("the plans never end")
	return Facts{}, nil
}

// store inserts a batch of a few records below limit. It returns the schema at which it had to stop, if there is one.
func (r *trial) store(t Table, uuid string, slot int, limit int64) (*Met, error) {
	scope, from := once.Scope{TableUUID: uuid}, []warehouse.Entry{r.ledger[uuid]}
	b := once.Batch{Scope: scope, From: from, To: slices.Clone(from), Repeat: once.Unfinished(scope, r.offsets[slot], from), CheckLate: r.random.IntN(2) == 0}
	d, to := delivery{world: r.world, table: t.Table, uuid: uuid, slot: slot}, &b.To[0]
	end := min(limit, to.Position+1+r.random.Int64N(4))
	if b.Repeat != nil {
		end = b.Repeat.Ends[0]
	}
	var met *Met
	for ; to.Position < end && met == nil; to.Position++ {
		switch e := r.topic[to.Position]; {
		case r.schemas[e.schema].Revision > t.Revision:
			met = &Met{Schema: r.schemas[e.schema], ID: e.schema, At: b.To}
			to.Position--
		case r.schemas[e.schema].Epoch < t.Epoch, uuid != t.UUID && !e.isChange:
		case !e.mark:
			d.rows = append(d.rows, to.Position)
		case to.Mark != 0 || slot == 1 || int(to.Position) >= len(r.topic)-3:
			to.Mark = event.Time(to.Position + 1)
		}
	}
	if b.HasRows = d.rows != nil; *to == from[0] {
		return met, nil
	}
	return met, once.Store(b, d)
}

// work is one round of the consumer's. Its only memory is the wishes, which a crash clears.
func (r *trial) work(wishes *Wishes) error {
	wishes.Replay = r.replay
	f, err := r.settle(*wishes, Next)
	if wishes.Met = nil; err != nil {
		return err
	}
	t := f.Filled()
	if id := warehouse.BackfillID(f.Serving.UUID); f.Serving.Backfill != nil {
		for goal := f.Serving.Entries[0].Position; r.ledger[id].Position < goal; {
			if _, err := r.store(f.Serving, id, 1, goal); err != nil {
				return err
			}
		}
		if err := r.take(Record{id, []warehouse.Entry{{Position: warehouse.Backfilled}}}); err != nil {
			return err
		}
	}
	if wishes.Met, err = r.store(t, t.UUID, 0, int64(len(r.topic))); err != nil || wishes.Met != nil || !f.WantsTwin() {
		return err
	}
	if f, err = r.settle(*wishes, NextForTwin); err != nil {
		return err
	}
	for range 4 {
		if _, err := r.store(f.Twin, f.Twin.UUID, 1, r.ledger[t.UUID].Position); err != nil {
			return err
		}
	}
	_, err = r.settle(*wishes, SwapTwin)
	return err
}

func (r *trial) checkEnd() {
	t, schema := r.tables[target.Table], r.schemas[len(r.schemas)-1]
	switch {
	case len(r.tables) != 1, t.Revision != schema.Revision, t.Replay < r.replay, r.ledger[t.UUID].Position != int64(len(r.topic)):
		r.Fatalf("%d tables are left; the serving one is %+v at %+v", len(r.tables), t.Table, r.ledger[t.UUID])
	case len(layout.New(schema, target).NextAlterations(t.columns))+len(t.permits) > 0:
		r.Fatalf("the columns are %v, with the permits %v", t.columns, t.permits)
	case t.blanked:
		r.Fatal("the table has lost a column's values")
	case t.added != r.added:
		r.Fatalf("the user's column is %q, want %q", t.added, r.added)
	}
	for offset, e := range r.topic {
		if n := r.seen[int64(offset)]; e.isChange && (n > 1 || n == 0 && offset >= r.changesFrom && r.schemas[e.schema].Epoch == t.Epoch) {
			r.Fatalf("a materialized view has seen change %d %d times", offset, n)
		}
	}
}

func TestATableSurvivesCrashesAtAnyStep(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newTrial(t, seed)
			var wishes Wishes
			for round := range 200 {
				if r.faulty = round < 80; r.faulty {
					r.disturb()
				} else if round%4 == 0 && round < 180 {
					r.publish(record{mark: true})
				}
				if err := r.work(&wishes); errors.Is(err, errCrash) {
					wishes = Wishes{}
				} else if err != nil {
					t.Fatal(err)
				}
			}
			r.checkEnd()
		})
	}
}
