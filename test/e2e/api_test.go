package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	pb "treeline/schemas/treeline/v1"
)

// address returns a running service's URL.
func (p *pipeline) address(service string) string {
	address, err := p.services[service].Address(p.Context())
	p.must(err)
	return "http://" + address
}

func (p *pipeline) anyAPI() string {
	if p.services["api"] != nil {
		return p.address("api")
	}
	return p.address("run")
}

// grpcTransport speaks HTTP/2 without TLS.
func (p *pipeline) grpcTransport() *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	p.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func (p *pipeline) grpc() pb.QueryServiceClient {
	return pb.NewQueryServiceClient(p.grpcTransport(), p.anyAPI(), connect.WithGRPC())
}

// post sends JSON as curl would, and returns the answer in one spelling, without asOf.
func (p *pipeline) post(method, body string) string {
	p.Helper()
	request, err := http.NewRequest(http.MethodPost, p.anyAPI()+"/treeline.v1.QueryService/"+method, strings.NewReader(body))
	p.must(err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	p.must(err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	p.must(err)
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil || (fields["asOf"] != nil) != (response.StatusCode == http.StatusOK) {
		p.Fatalf("%s answered %s: %s", method, response.Status, text)
	}
	delete(fields, "asOf")
	text, err = json.Marshal(fields)
	p.must(err)
	return string(text)
}

// replies expects the answer to a request to have each of the texts.
func replies(method, body string, texts ...string) step {
	return func(p *pipeline) {
		p.Helper()
		got := p.post(method, body)
		for _, text := range texts {
			if !strings.Contains(got, text) {
				p.Errorf("%s %.300s\n got %s\nwant %s", method, body, got, text)
			}
		}
	}
}

// allPages returns a column of every row, and checks that only the last page is short.
func (p *pipeline) allPages(api pb.QueryServiceClient, r *pb.ListRequest, column string) (values []string) {
	p.Helper()
	for r.Cursor = ""; ; {
		page, err := api.List(p.Context(), r)
		if err != nil {
			p.Fatalf("%v: %v", r, err)
		}
		for _, row := range page.Rows {
			values = append(values, row.Fields[column].GetStringValue())
		}
		if page.NextCursor == "" {
			return values
		}
		if r.Cursor = page.NextCursor; len(page.Rows) != int(r.Limit) || len(values) > 1e6 {
			p.Fatalf("%v: a page of %d rows has a cursor, after %d rows", r, len(page.Rows), len(values))
		}
	}
}

// polling expects a count to be the same all through the steps.
func polling(r *pb.CountRequest, want int64, steps ...step) step {
	return func(p *pipeline) {
		api := p.grpc()
		p.under(func(stop context.Context) error {
			for ; stop.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if got, err := api.Count(p.Context(), r); err != nil || got.Count != want {
					return fmt.Errorf("%v: %v, want %d throughout: %w", r, got, want, err)
				}
			}
			return nil
		}, all(steps...), wait)
	}
}
