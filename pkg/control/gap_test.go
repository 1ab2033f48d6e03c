package control

import (
	"strings"
	"testing"

	"treeline/pkg/postgres"
)

func TestFindGap(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Position, *postgres.Server)
		want   string
	}{
		"in step":           {func(*Position, *postgres.Server) {}, ""},
		"slot behind":       {func(_ *Position, s *postgres.Server) { s.Slot.Confirmed-- }, ""},
		"first start":       {func(p *Position, s *postgres.Server) { *p, s.Slot = Position{}, nil }, ""},
		"recorded":          {func(p *Position, _ *postgres.Server) { p.Gap = "seen before" }, "seen before"},
		"another database":  {func(_ *Position, s *postgres.Server) { s.System = "2/5" }, "not the one"},
		"slot gone":         {func(_ *Position, s *postgres.Server) { s.Slot = nil }, "is gone, with the changes after 0/20"},
		"slot invalid":      {func(_ *Position, s *postgres.Server) { s.Slot.Invalid = true }, "invalidated"},
		"slot ahead":        {func(_ *Position, s *postgres.Server) { s.Slot.Confirmed++ }, "from 0/20 to 0/21"},
		"restored":          {func(_ *Position, s *postgres.Server) { s.WALEnd-- }, "restored to 0/1F"},
		"restored mid-send": {func(p *Position, _ *postgres.Server) { p.Commit = 0x30 }, "restored to 0/20"},
	} {
		p := Position{System: "1/5", Commit: 0x10, End: 0x20}
		s := postgres.Server{System: "1/5", WALEnd: 0x20, Slot: &postgres.Slot{Confirmed: 0x20}}
		c.change(&p, &s)
		if got := p.FindGap(&s, "treeline"); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestGapReportQuotesForTheShell(t *testing.T) {
	for target, want := range map[string]string{"public.t": "public.t", `public."it's"`: `'public."it'\''s"'`} {
		if got := GapReport("lost", target, 1).Text; got != "gap: lost. To recover, run `treeline snapshot "+want+"`" {
			t.Errorf("got %s", got)
		}
	}
}
