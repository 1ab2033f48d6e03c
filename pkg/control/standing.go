package control

import (
	"encoding/json"
	"strconv"
	"strings"

	"treeline/pkg/event"
)

// Standing is the note on the offsets that an enricher's task commits to its view's group. Nothing is resumed from them.
type Standing struct {
	// Mark is the last source time that the task has passed on since it opened; 0 if none.
	Mark event.Time `json:"mark"`
	// Moving says that rows are on their way to new paths.
	Moving bool `json:"moving"`
}

// Note returns the standing as an offset's metadata.
func (s Standing) Note() string {
	text, _ := json.Marshal(s) // numbers cannot fail
	return string(text)
}

// Taken returns how far the consumer has read a partition. While it inserts a batch,
// its offset is the batch's start, and the note up to any semicolon ends with the batch's end.
func Taken(offset int64, note string) int64 {
	note, _, _ = strings.Cut(note, ";")
	end, _ := strconv.ParseInt(note[strings.LastIndex(note, " ")+1:], 10, 64)
	return max(offset, end)
}
