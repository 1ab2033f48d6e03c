package query

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "treeline/schemas/treeline/v1"
)

const maxRequestBytes = 1 << 20

// Handle serves the API by the Connect, gRPC and gRPC-Web protocols, with reflection.
func (s *Service) Handle(mux *http.ServeMux) {
	route, handler := pb.NewQueryServiceHandler(s,
		connect.WithCodec(strictCodec("json")), connect.WithCodec(strictCodec("json; charset=utf-8")), connect.WithCodec(strictCodec("proto")),
		connect.WithReadMaxBytes(16*maxRequestBytes), // once decompressed
		connect.WithCompressMinBytes(16<<10), connect.WithInterceptors(connect.UnaryInterceptorFunc(observe)))
	mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
		r.Body = limitedBody{http.MaxBytesReader(w, r.Body, maxRequestBytes)}
		handler.ServeHTTP(w, r)
	})
	reflector := grpcreflect.NewStaticReflector(pb.QueryServiceName)
	mux.Handle(grpcreflect.NewHandlerV1(reflector, connect.WithReadMaxBytes(maxRequestBytes)))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, connect.WithReadMaxBytes(maxRequestBytes)))
}

var errOversized = invalid("the request is over %d MiB; split it", maxRequestBytes>>20)

// limitedBody blames the request for its size. Connect would call that resource_exhausted, which invites another try.
type limitedBody struct{ io.ReadCloser }

func (b limitedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.As(err, new(*http.MaxBytesError)) {
		err = errOversized
	}
	return n, err
}

// strictCodec refuses unknown fields. Connect's own drop them, and a misspelled filter would then widen the answer.
type strictCodec string

func (c strictCodec) Name() string { return string(c) }

func (c strictCodec) Marshal(message any) ([]byte, error) {
	if c == "proto" {
		return proto.Marshal(message.(proto.Message))
	}
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message.(proto.Message))
}

func (c strictCodec) Unmarshal(data []byte, into any) error {
	message := into.(proto.Message)
	if len(data) > maxRequestBytes {
		return errOversized
	}
	if c != "proto" {
		return protojson.Unmarshal(data, message)
	}
	if err := proto.Unmarshal(data, message); err != nil {
		return err
	}
	return protorange.Range(message.ProtoReflect(), func(v protopath.Values) error {
		if m, ok := v.Index(-1).Value.Interface().(protoreflect.Message); ok && len(m.GetUnknown()) > 0 {
			return errors.New("it has a field that this release does not know; leave that out, or upgrade Treeline")
		}
		return nil
	})
}

var requestSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
	Name: "treeline_api_request_duration_seconds", Help: "How long the API took over a request, waiting for freshness included.",
}, []string{"method", "code"})

func observe(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, r connect.AnyRequest) (connect.AnyResponse, error) {
		began, code := time.Now(), "ok"
		response, err := next(ctx, r)
		if err != nil {
			code = connect.CodeOf(err).String()
		}
		requestSeconds.WithLabelValues(path.Base(r.Spec().Procedure), code).Observe(time.Since(began).Seconds())
		return response, err
	}
}
