package control

import (
	"encoding/json"

	"treeline/pkg/event"
)

// Standing is the note on the offsets that an enricher's task commits to its view's group. Nothing is resumed from them.
type Standing struct {
	// Mark is the last source time that the task has passed on since it opened; 0 if none.
	Mark event.Version `json:"mark"`
	// Moving says that rows are on their way to new paths.
	Moving bool `json:"moving"`
}

// Note returns the standing as an offset's metadata.
func (s Standing) Note() string {
	text, _ := json.Marshal(s) // numbers cannot fail
	return string(text)
}
