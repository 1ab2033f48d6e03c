// Package control owns the records by which services keep their place and speak
// to each other: the checkpoint, requests, reports, repairs, dead letters and a view's note.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/linkedin/goavro/v2"

	"treeline/pkg/service"
	"treeline/schemas"
)

// codec stores a struct in Avro's single-object encoding. JSON is the bridge between the struct and goavro.
//
// It writes the present schema, and reads the released ones too. Fields are matched by name, so one that an
// older record lacks is zero. To add a field, move the schema to schemas/released if a release has written it.
type codec[T any] struct {
	avro          *goavro.Codec
	byFingerprint map[uint64]*goavro.Codec
}

func newCodec[T any](kind string) codec[T] {
	c := codec[T]{byFingerprint: map[uint64]*goavro.Codec{}}
	released, _ := fs.Glob(schemas.Control, "released/"+kind+".*.avsc") // fails only for a bad pattern
	for _, name := range append(released, kind+".avsc") {
		text, err := schemas.Control.ReadFile(name)
		if err == nil {
			c.avro, err = goavro.NewCodec(string(text))
		}
		if err != nil {
			panic(err) // the schemas are part of the program
		}
		c.byFingerprint[c.avro.Rabin] = c.avro
	}
	return c
}

func (c codec[T]) encode(v *T) ([]byte, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	native, _, err := c.avro.NativeFromTextual(text)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", v, err)
	}
	return c.avro.SingleFromNative(nil, native)
}

func (c codec[T]) decode(key string, data []byte) (*T, error) {
	v := new(T)
	text, err := c.text(data)
	if err == nil {
		err = json.Unmarshal(text, v)
	}
	if err != nil {
		return nil, service.Fatal(fmt.Errorf("the stored record %q is damaged, or from a later release of Treeline; run that release: %w", key, err))
	}
	return v, nil
}

// text returns a record as JSON, by the schema that it was written with.
func (c codec[T]) text(data []byte) ([]byte, error) {
	fingerprint, body, err := goavro.FingerprintFromSOE(data)
	if err != nil {
		return nil, err
	}
	schema := c.byFingerprint[fingerprint]
	if schema == nil {
		return nil, errors.New("its schema is unknown")
	}
	native, _, err := schema.NativeFromBinary(body)
	if err != nil {
		return nil, err
	}
	return schema.TextualFromNative(nil, native)
}

func init() {
	// A damaged count must not make goavro allocate gigabytes.
	goavro.MaxBlockCount, goavro.MaxBlockSize = 1<<20, 64<<20
}
