package column

import (
	"bytes"
	"math"
	"regexp"
	"time"

	"treeline/pkg/avro"
)

const microsPerDay = 86400 * 1_000_000

// The ranges of ClickHouse's DateTime64 and Date32, in microseconds.
var (
	minTime, maxTime = yearStart(1), yearStart(10000) - 1
	minDate, maxDate = yearStart(1900), yearStart(2300) - 1
)

func yearStart(year int) int64 { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro() }

func (t Type) appendTime(dst, text []byte) ([]byte, Fit) {
	micros, ok := parseTime(text)
	if !ok {
		return dst, Unfit
	}
	fit := Exact
	held := min(max(micros, minTime), maxTime)
	if held != micros {
		fit = Nearest
	}
	if t.Kind == Timestamp {
		return avro.AppendLong(dst, held), fit
	}
	if fit == Exact && micros%microsPerDay != 0 {
		return dst, Unfit
	}
	if t.Kind == Date {
		if held = min(max(held, minDate), maxDate); held != micros && fit == Exact {
			fit = TooFar
		}
	}
	return avro.AppendLong(dst, held/microsPerDay), fit
}

var distantDate = regexp.MustCompile(`^\d{4,}-\d\d-\d\d( |$)`)

// parseTime reads a date or timestamp as PostgreSQL prints it under DateStyle
// ISO and TimeZone UTC. Anything outside the years 1 to 9999 saturates.
func parseTime(text []byte) (micros int64, ok bool) {
	switch {
	case string(text) == "-infinity":
		return math.MinInt64, true
	case string(text) == "infinity":
		return math.MaxInt64, true
	case bytes.HasSuffix(text, []byte(" BC")):
		return math.MinInt64, distantDate.Match(text)
	case bytes.IndexByte(text, '-') > 4:
		return math.MaxInt64, distantDate.Match(text)
	}
	text = bytes.TrimSuffix(text, []byte("+00"))
	const layout = "0000-00-00 00:00:00.000000"
	if len(text) != 10 && (len(text) < 19 || len(text) > len(layout)) {
		return 0, false
	}
	var parts [7]int
	part := 0
	for i := range len(layout) {
		c := layout[i]
		if i < len(text) {
			c = text[i]
		}
		switch {
		case layout[i] != '0' && c == layout[i]:
			part++
		case layout[i] == '0' && c-'0' <= 9:
			parts[part] = parts[part]*10 + int(c-'0')
		default:
			return 0, false
		}
	}
	// time.Date would carry a 30th of February, which a text column can hold, over into March.
	at := time.Date(parts[0], time.Month(parts[1]), parts[2], parts[3], parts[4], parts[5], parts[6]*1000, time.UTC)
	return at.UnixMicro(), int(at.Month()) == parts[1] && parts[3] < 24 && parts[4] < 60 && parts[5] < 60
}

// AppendMonth appends the start of the month, in UTC, that a date or a time lies in.
func (t Type) AppendMonth(dst []byte, f Field) []byte {
	if f.IsNull() {
		return append(dst, avro.Null)
	}
	unit := int64(microsPerDay)
	if t.Kind == Timestamp {
		unit = 1
	}
	year, month, _ := time.UnixMicro(f.Long() * unit).UTC().Date()
	return avro.AppendLong(append(dst, avro.Present), time.Date(year, month, 1, 0, 0, 0, 0, time.UTC).UnixMicro()/unit)
}
