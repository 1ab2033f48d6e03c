package status

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/warehouse"
)

func (p Problem) rank() int {
	if p.Fault {
		return slices.Index(stages, p.Stage)
	}
	return slices.Index(stages, p.Stage) + len(stages)
}

// add lists a problem once, with all the tables that have it. The table is "" for a problem of the whole stage.
func (v *verdict) add(stage Stage, table string, p Problem) {
	p.Stage, p.Fault = stage, !slices.Contains([]Kind{riskyViewKind, headroomKind, noticeKind}, p.Kind)
	i := slices.IndexFunc(v.problems, func(q Problem) bool { return q.Stage == stage && q.Cause == p.Cause })
	if i < 0 {
		i, v.problems = len(v.problems), append(v.problems, p)
	}
	if table != "" && !slices.Contains(v.problems[i].Tables, table) {
		v.problems[i].Tables = append(v.problems[i].Tables, table)
	}
}

func (v *verdict) blame(s *Step, state State, table string, p Problem) {
	s.State = state
	v.add(s.Stage, table, p)
}

// split takes apart a message of Treeline's, which gives the cause and then the remedy.
func split(kind Kind, text, otherwise string) Problem {
	for _, joint := range []string{". To recover, ", "; "} {
		if cause, remedy, found := strings.Cut(text, joint); found {
			return Problem{Kind: kind, Cause: cause, Remedy: remedy}
		}
	}
	return Problem{Kind: kind, Cause: text, Remedy: otherwise}
}

func reported(r control.Report) Problem {
	if r.Gap {
		return split(gapKind, r.Text, "run `treeline snapshot --all`")
	}
	return split(setupKind, r.Text, "mend that; the table then loads again by itself")
}

func heldUp(r control.Report) Problem {
	return split(noticeKind, r.Text, "nothing, unless this lasts")
}

func absent(stage Stage, last control.Report) Problem {
	p := Problem{
		Kind: downKind, Cause: fmt.Sprintf("no %s is at work", stage),
		Remedy: fmt.Sprintf("start `treeline %s` or `treeline run`; if it is running, read its log, and restart it if it hangs", stage),
	}
	if last.Text != "" {
		p.Cause += "; the last one stopped with: " + withoutValues(last.Text)
	}
	return p
}

func disowned(stage Stage) Problem {
	return Problem{Kind: stalledKind, Cause: fmt.Sprintf("no running %s has this in its configuration", stage), Remedy: fmt.Sprintf("restart the %s with this configuration", stage)}
}

var (
	exception    = regexp.MustCompile(`(?s)code: (\d+), message: .*`)
	referencedBy = regexp.MustCompile(`DROP column .* which is referenced by materialized view \[(.*)\]`)
)

// withoutValues puts the name of ClickHouse's error in place of its message, which may quote a row.
func withoutValues(text string) string {
	found := exception.FindStringSubmatch(text)
	if found == nil {
		return text
	}
	code, _ := strconv.Atoi(found[1]) // they are digits
	return strings.TrimSuffix(text, found[0]) + proto.Error(code).String()
}

// failing is for a stage that is trying again after an error.
func failing(stage Stage, r control.Report) Problem {
	const mendView = "correct or drop the view (ClickHouse's system.query_log has its message); the consumer then goes on by itself"
	switch cause, pushed, reader := withoutValues(r.Text), warehouse.PushingToView.FindStringSubmatch(r.Text), referencedBy.FindStringSubmatch(r.Text); {
	case pushed != nil:
		return Problem{Kind: brokenViewKind, Cause: fmt.Sprintf("materialized view %s breaks inserts: %s", pushed[1], cause), Remedy: mendView}
	case reader != nil:
		return Problem{Kind: brokenViewKind, Cause: fmt.Sprintf("materialized view %s reads a column that has to be dropped: %s", reader[1], cause), Remedy: mendView}
	case strings.HasSuffix(cause, proto.ErrAccessDenied.String()):
		return Problem{Kind: setupKind, Cause: "the consumer's ClickHouse user lacks a grant: " + cause, Remedy: "run GRANT " + warehouse.Privileges + " on the database to that user"}
	case strings.HasPrefix(cause, "gap: "):
		return split(gapKind, cause, "")
	default:
		return split(stalledKind, cause, fmt.Sprintf("read the %s's log, and mend the cause; it keeps trying by itself", stage))
	}
}

func lagging(s *Step, limit time.Duration) (State, Problem) {
	past := fmt.Sprintf("lag is past max_lag (%s)", limit)
	switch {
	case !s.advanced:
		return stalled, Problem{Kind: stalledKind, Cause: fmt.Sprintf("%s, and the %s makes no progress", past, s.Stage), Remedy: fmt.Sprintf("read the %s's log, and restart it if it hangs", s.Stage)}
	case s.State == moving:
		return behind, Problem{Kind: behindKind, Cause: past + " while rows move to new paths", Remedy: "wait for the move to end; other changes flow meanwhile"}
	}
	return behind, Problem{Kind: behindKind, Cause: fmt.Sprintf("%s, while the %s works through a backlog", past, s.Stage), Remedy: map[Stage]string{
		producerStage: "wait, if the lag is falling or a large transaction is passing; otherwise give the producer more CPU",
		enricherStage: "wait, if the lag is falling; otherwise give the enricher more CPU or a faster state_dir, or start another to share the views",
		consumerStage: "wait, if the lag is falling; otherwise look at ClickHouse's load, or start another consumer to share the tables",
	}[s.Stage]}
}

func stale(limit time.Duration) Problem {
	return Problem{
		Kind: staleKind, Cause: fmt.Sprintf("the data is older than max_lag (%s), through a fault or a reload that cannot be seen without Kafka", limit),
		Remedy: "run `treeline status` with kafka.brokers in the configuration",
	}
}

func (v *verdict) checkSetAside(t *Table) {
	if *t.SetAside == 0 {
		return
	}
	p := split(setAsideKind, v.causes[t.Name], "mend the rows, and take a snapshot of the table")
	if p.Cause != "" {
		p.Cause = "; the latest because " + p.Cause
	}
	p.Cause = fmt.Sprintf("table %s has %s set aside%s", t.Name, count(*t.SetAside, "row"), p.Cause)
	p.Remedy += "; `treeline wait` lists the keys"
	v.add(producerStage, t.Name, p)
}

var titles = map[Stage]string{
	postgresStage: "PostgreSQL", producerStage: "Producer", kafkaStage: "Kafka", enricherStage: "Enricher", consumerStage: "Consumer", clickHouseStage: "ClickHouse",
}

func (v *verdict) checkServers() {
	keys := map[config.System]string{config.PostgresSystem: "postgres.url", config.KafkaSystem: "kafka.brokers", config.ClickHouseSystem: "clickhouse.url"}
	for _, system := range systems {
		stage, err := Stage(system), v.unread[system]
		if errors.Is(err, errSilent) {
			err = fmt.Errorf("%s gives %w", titles[stage], err)
		}
		if v.unreachable(system) {
			p := split(unreachableKind, err.Error(), fmt.Sprintf("check %s and that the server is up", keys[system]))
			p.Remedy += "; the services then go on by themselves"
			v.add(stage, "", p)
		} else if err := v.skipped[system]; err != nil {
			v.add(stage, "", Problem{Kind: noticeKind, Cause: "some checks were left out: " + withoutValues(err.Error()), Remedy: "nothing, unless this lasts; then look at the server's load and grants"})
		}
	}
}

// A slot's headroom is low once it is less than this share of the WAL that the slot holds: four fifths of the limit are used.
const lowHeadroom = 0.25

// checkSource finds what the stream may not have run into yet. A revoked grant stops only loads and reads by key.
func (v *verdict) checkSource() {
	if v.source == nil {
		return
	}
	for _, err := range v.source.server.Faults(v.config.Name) {
		v.add(postgresStage, "", split(setupKind, err.Error(), "run `treeline check`"))
	}
	for _, f := range v.faults {
		p := split(setupKind, f.Err.Error(), "run `treeline check`")
		if f.Established && config.IsInvalid(f.Err) { // if it holds a view up, the enricher says so
			p.Kind = noticeKind
		}
		if !slices.ContainsFunc(v.problems, func(q Problem) bool { return strings.Contains(q.Cause+q.Remedy, p.Cause) }) {
			v.add(producerStage, "", p)
		}
	}
	slot, valid := v.source.slot, v.source.server.Slot != nil && !v.source.server.Slot.Invalid
	if valid && slot != nil && slot.HeadroomBytes != nil && float64(*slot.HeadroomBytes) < lowHeadroom*float64(slot.RetainedBytes) {
		v.add(postgresStage, "", Problem{
			Kind: headroomKind, Cause: fmt.Sprintf("replication slot %s is lost after %s more of WAL", v.config.Name, size(*slot.HeadroomBytes)),
			Remedy: "get the producer streaming, or raise max_slot_wal_keep_size and reload PostgreSQL's settings",
		})
	}
}

func (v *verdict) checkUserViews() {
	for _, target := range v.config.Targets() {
		for _, u := range v.userViews {
			warn := func(applies bool, cause, remedy string) {
				if applies && u.table == target.Table {
					v.add(clickHouseStage, target.Name, Problem{Kind: riskyViewKind, Cause: "materialized view " + u.name + " " + cause, Remedy: remedy})
				}
			}
			warn(u.dangling, "reads a column that was renamed or dropped, so inserts into "+u.table+" fail", "give it the present name with ALTER TABLE ... MODIFY QUERY, or drop the view")
			warn(u.retyped != nil, "has columns whose source changed type, so values may be cut or refused: "+strings.Join(u.retyped, ", "), "give them the new type with ALTER TABLE "+u.target+" MODIFY COLUMN")
			warn(u.forgetful, "may get a batch twice, since its target has no deduplication window", "run ALTER TABLE "+u.target+" MODIFY SETTING "+windowSetting+" = 1000")
		}
	}
}
