package postgres

import "testing"

func TestCheckStandbys(t *testing.T) {
	for setting, refused := range map[string]bool{
		"":                            false,
		"replica1, treeline2":         false,
		`FIRST 1 (a, "not treeline")`: false,
		"*":                           true,
		`"*"`:                         true,
		"TreeLine":                    true,
		`ANY 2 (a,"treeline")`:        true,
		"1(a,*)":                      true,
	} {
		if err := CheckStandbys(setting, "treeline"); (err != nil) != refused {
			t.Errorf("%q: got %v", setting, err)
		}
	}
}
