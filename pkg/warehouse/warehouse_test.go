package warehouse

import "testing"

func TestQuoting(t *testing.T) {
	for _, c := range []struct{ text, identifier, literal string }{
		{"Issue_9", `Issue_9`, `Issue_9`},
		{"a b.c,d:e-f", `a\x20b\x2Ec\x2Cd\x3Ae\x2Df`, `a b.c,d:e-f`},
		{"'`\\\"", `\x27\x60\x5C\x22`, `\x27\x60\x5C\x22`},
		{"?$1@[{(", `\x3F\x241\x40\x5B\x7B\x28`, `\x3F\x241\x40\x5B\x7B\x28`},
		{"ö\x00\n\xff", `\xC3\xB6\x00\x0A\xFF`, `\xC3\xB6\x00\x0A\xFF`},
	} {
		if got := Quote(c.text); got != "`"+c.identifier+"`" {
			t.Errorf("Quote(%q) = %s", c.text, got)
		}
		if got := Literal(c.text); got != "'"+c.literal+"'" {
			t.Errorf("Literal(%q) = %s", c.text, got)
		}
	}
}
