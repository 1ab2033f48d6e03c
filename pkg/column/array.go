package column

import (
	"bytes"
	"strings"

	"treeline/pkg/avro"
)

// appendArray converts an array literal with elements of type t. An array
// with several dimensions is Unfit; one that does not start at 1 is Nearest.
func (t Type) appendArray(dst, text []byte) ([]byte, Fit) {
	fit := Exact
	if bytes.HasPrefix(text, []byte("[")) {
		_, text, _ = bytes.Cut(text, []byte("="))
		fit = Nearest
	}
	if len(text) < 2 || text[0] != '{' || text[1] == '{' || text[len(text)-1] != '}' {
		return dst, Unfit
	}
	items := text[1 : len(text)-1]

	count := 0
	for rest := items; len(rest) > 0; count++ {
		_, rest = cutItem(rest)
	}
	if count > 0 {
		dst = avro.AppendLong(dst, int64(count))
	}
	var item, unquoted []byte
	for len(items) > 0 {
		item, items = cutItem(items)
		if string(item) == "NULL" {
			dst = append(dst, avro.Null)
			continue
		}
		if len(item) >= 2 && item[0] == '"' {
			item = item[1 : len(item)-1]
			if bytes.IndexByte(item, '\\') >= 0 {
				unquoted = unescape(unquoted[:0], item)
				item = unquoted
			}
		}
		var itemFit Fit
		if dst, itemFit = t.Append(dst, item); itemFit == Unfit {
			itemFit = Nearest // the array is there, with a NULL in it
		}
		fit = max(fit, itemFit)
	}
	return append(dst, 0), fit
}

// cutItem splits at the first comma outside quotes.
func cutItem(items []byte) (item, rest []byte) {
	quoted := false
	for i := 0; i < len(items); i++ {
		switch c := items[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			return items[:i], items[i+1:]
		}
	}
	return items, nil
}

func unescape(dst, item []byte) []byte {
	for i := 0; i < len(item); i++ {
		if item[i] == '\\' && i+1 < len(item) {
			i++
		}
		dst = append(dst, item[i])
	}
	return dst
}

func (t Type) appendSourceArray(dst []byte, array Field) []byte {
	var items [][]byte
	for item := range t.Items(array) {
		text := []byte("NULL")
		if !item.IsNull() {
			text = []byte(`"` + escaper.Replace(string(t.Element().AppendSource(nil, item))) + `"`)
		}
		items = append(items, text)
	}
	return append(append(append(dst, '{'), bytes.Join(items, []byte(","))...), '}')
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
