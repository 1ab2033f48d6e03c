package control

import (
	"testing"

	"treeline/pkg/progress"
	"treeline/pkg/tracking"
)

func TestCheckpointDecodesOnlyWhatHasChanged(t *testing.T) {
	values := map[string][]byte{}
	store := func(key, value []byte, err error) {
		if err != nil {
			t.Fatal(err)
		}
		values[string(key)] = value
	}
	read := func() *Checkpoint {
		c, err := decodeCheckpoint(values, &sharedTables, &sharedRests)
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	store(TableRecord(&tracking.Table{Name: "idle"}))
	store(TableRecord(&tracking.Table{Name: "busy"}))
	store(RestRecord("topic", &progress.Rest{Mark: 7}))
	before := read()
	store(TableRecord(&tracking.Table{Name: "busy", Inexact: 1}))
	after := read()
	if after.Tables["idle"] != before.Tables["idle"] || after.Tables["busy"].Inexact != 1 || before.Tables["busy"].Inexact != 0 || after.Rests["topic"].Mark != 7 {
		t.Errorf("read %+v and then %+v", before, after)
	}
}
