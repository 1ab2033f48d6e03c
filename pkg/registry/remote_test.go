package registry

import (
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr/srfake"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
)

func remote(t *testing.T, url string) *Registry {
	t.Helper()
	r, err := New(&config.Config{Kafka: config.Kafka{SchemaRegistry: url}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func prices(scale int) *event.Schema {
	price := column.Column{ID: 1, Name: "price", Type: column.Type{Kind: column.Decimal, Precision: 10, Scale: scale}}
	return &event.Schema{Format: event.Format, Topic: "treeline.public.prices", Columns: []column.Column{price}}
}

func TestRemoteStore(t *testing.T) {
	fake := srfake.New()
	defer fake.Close()
	writer := remote(t, fake.URL())
	mux := http.NewServeMux()
	writer.Handle(mux)
	ours := httptest.NewServer(mux)
	defer ours.Close()

	var ids []event.SchemaID
	for _, scale := range []int{2, 4, 2} {
		id, err := writer.Register(t.Context(), prices(scale))
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, id)
	}
	if ids[0] == ids[1] || ids[0] != ids[2] || !fake.SubjectExists("treeline.public.prices-value") {
		t.Fatalf("got ids %v", ids)
	}
	for _, url := range []string{fake.URL(), ours.URL} {
		reader := remote(t, url)
		if got, err := reader.Schema(t.Context(), ids[1]); err != nil || !reflect.DeepEqual(got, prices(4)) {
			t.Errorf("got %+v, %v", got, err)
		}
		if _, err := reader.Lookup(t.Context(), 99); !errors.Is(err, event.ErrUnknownSchema) {
			t.Errorf("an unknown id gives %v", err)
		}
	}
}

func TestBare404IsNotAnUnknownSchema(t *testing.T) {
	proxy := httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	if _, err := remote(t, proxy.URL).Lookup(t.Context(), 1); err == nil || errors.Is(err, event.ErrUnknownSchema) {
		t.Errorf("got %v", err)
	}
}

func TestPasswordIsSentAndNeverShown(t *testing.T) {
	fake := srfake.New(srfake.WithAuth("Basic " + base64.StdEncoding.EncodeToString([]byte("user:secret@1"))))
	defer fake.Close()
	as := func(user string) *Registry { return remote(t, strings.Replace(fake.URL(), "//", "//"+user+"@", 1)) }
	if _, err := as("user:secret%401").Register(t.Context(), prices(2)); err != nil {
		t.Error(err)
	}
	if _, err := as("user:secret2").Register(t.Context(), prices(2)); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("a wrong password gives %v", err)
	}
	if _, err := newRemoteStore("user:secret@registry"); !config.IsInvalid(err) || strings.Contains(err.Error(), "secret") {
		t.Errorf("a bad URL gives %v", err)
	}
}
