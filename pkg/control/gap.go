package control

import (
	"fmt"
	"strings"

	"treeline/pkg/event"
	"treeline/pkg/postgres"
)

// FindGap says why the stream cannot continue from p with the server's slot, or returns "".
func (p *Position) FindGap(server *postgres.Server, name string) string {
	switch slot := server.Slot; {
	case p.End == 0 && (p.System == "" || p.System == server.System):
		return ""
	case p.Gap != "":
		return p.Gap
	case p.System != server.System:
		return "the database is not the one that was replicated until now; if postgres.url is right, it was restored or upgraded"
	case slot == nil:
		return fmt.Sprintf("replication slot %s is gone, with the changes after %s", name, p.End)
	case slot.Invalid:
		return fmt.Sprintf("PostgreSQL has invalidated replication slot %s (see max_slot_wal_keep_size), and lost the changes after %s", name, p.End)
	case slot.Confirmed > p.End:
		return fmt.Sprintf("replication slot %s was replaced or advanced, past the changes from %s to %s", name, p.End, slot.Confirmed)
	case server.WALEnd < max(p.End, p.Commit):
		return fmt.Sprintf("the database was restored to %s, before changes that were already published", server.WALEnd)
	}
	return ""
}

// GapReport names a gap and the command that recovers from it. The target is a table's or a view's name, or "--all".
func GapReport(cause, target string, asOf event.Time) Report {
	if strings.Contains(target, `"`) { // an odd name, which a shell would change
		target = "'" + strings.ReplaceAll(target, "'", `'\''`) + "'"
	}
	return Report{Text: fmt.Sprintf("gap: %s. To recover, run `treeline snapshot %s`", cause, target), AsOf: asOf, Gap: true}
}
