package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"treeline/pkg/event"
	"treeline/pkg/postgres"
	"treeline/pkg/service"
	"treeline/pkg/tracking"
)

// repairPause spaces out failed repairs of the publication, each of which may hold the stream for a lock.
const repairPause = 5 * time.Second

// refresh reads the catalog, and brings the tables and the publication in line with it.
func (p *producer) refresh(ctx context.Context) error {
	faults, repairs, err := p.evolve(ctx)
	if err != nil {
		return err
	}
	if p.catalog.Publication == nil || p.catalog.Publication.OID != p.position.Publication {
		if p.stream != nil {
			return errors.New("the publication was dropped or replaced")
		}
		if p.position.End != 0 {
			p.Log.Warn("the publication was dropped, and the slot cannot decode past that; starting a new slot")
			p.position.End = 0
		}
	}
	if len(repairs) > 0 && time.Now().After(p.nextRepair) {
		if err := p.repair(ctx, repairs); err != nil {
			return err
		}
		if faults, repairs, err = p.evolve(ctx); err != nil {
			return err
		}
	}
	if p.catalog.Publication == nil {
		return errors.New("the publication could not be created")
	}

	p.byOID = map[uint32]*table{}
	for i, t := range p.tables {
		p.judge(t, faults[i], repairs)
		if t.Problem == "" {
			p.byOID[t.OID] = t
			if err := p.findWriters(ctx, t); err != nil {
				return err
			}
		}
		if err := p.register(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// evolve returns what is wrong with each table, and with the publication.
func (p *producer) evolve(ctx context.Context) (faults []error, repairs []postgres.Repair, err error) {
	var oids []uint32
	for _, t := range p.tables {
		oids = append(oids, t.OID)
	}
	if p.catalog, err = postgres.ReadCatalog(ctx, p.conn, p.Config, oids); err != nil {
		return nil, nil, err
	}
	if err := postgres.CheckStandbys(p.catalog.Standbys, p.Config.Name); err != nil {
		return nil, nil, service.Fatal(err)
	}
	var wanted []*postgres.Relation
	for _, t := range p.tables {
		r := t.Locate(p.catalog, p.Config, t.rules.Name)
		if r != nil && r.Name() != t.rules.Name && (t.relation == nil || t.relation.Name() != r.Name()) {
			p.Log.Warn("table was renamed; following it under its configured name", "table", t.Name, "now", r.Name().String())
		}
		t.relation, t.places, t.touched = r, nil, true
		fault := t.Evolve(t.rules, p.catalog, r, func() event.Version { return p.next(0) })
		if faults = append(faults, fault); fault == nil {
			wanted = append(wanted, r)
		}
	}
	return faults, p.catalog.Repairs(p.Config.Name, wanted), nil
}

func (p *producer) repair(ctx context.Context, repairs []postgres.Repair) error {
	for _, r := range repairs {
		if !r.Allowed {
			continue
		}
		_, err := p.conn.Exec(ctx, r.SQL)
		switch {
		case err == nil:
			p.Log.Info("changed the publication", "sql", r.SQL)
		case postgres.Code(err) == "":
			return fmt.Errorf("%s: %w", r.SQL, err)
		default:
			p.Log.Warn("could not change the publication; trying again shortly", "sql", r.SQL, "error", err)
			p.nextRepair = time.Now().Add(repairPause)
		}
	}
	return nil
}

// judge decides whether a table's changes can be published, given the repairs that are still outstanding.
func (p *producer) judge(t *table, fault error, repairs []postgres.Repair) {
	membership := p.catalog.Membership(t.OID)
	t.passing = false
	if fault == nil && membership == "" {
		fault, t.passing = fmt.Errorf("table %s is not in the publication yet; the log says what holds it up", t.Name), true
	}
	for _, r := range repairs {
		if !r.Allowed && (r.Relation == t.OID || r.Relation == 0) && fault != nil {
			if t.passing {
				fault, t.passing = fmt.Errorf("table %s is not being published", t.Name), false
			}
			fault = fmt.Errorf("%w: %w", fault, r.Refusal(p.catalog.Role))
		}
	}

	if fault != nil {
		if t.Problem != fault.Error() {
			p.Log.Error("table is held up; the others go on", "table", t.Name, "error", fault)
		}
		t.Problem, membership = fault.Error(), ""
	} else {
		t.Problem = ""
	}
	if membership != t.Membership {
		// Changes were missed, and rows on their way may have been cut by a column list.
		t.Membership, t.Floor, t.writersKnown = membership, tracking.Floor{}, false
		p.reload(t, "its changes were not being published")
	}
}

// register gives the table's schema an id, if it has changed.
func (p *producer) register(ctx context.Context, t *table) (err error) {
	if t.registered == t.Schema.Revision {
		return nil
	}
	if t.schemaID, err = p.Registry.Register(ctx, &t.Schema); err != nil {
		return err
	}
	if t.registered != 0 {
		p.Log.Info("columns changed", "table", t.Name, "rebuild", t.Schema.Epoch > event.Epoch(t.registered))
	}
	t.registered, t.key = t.Schema.Revision, t.Schema.Key()
	return nil
}
