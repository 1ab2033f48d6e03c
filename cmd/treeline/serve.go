package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"treeline/consumer"
	"treeline/enricher"
	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/kafka"
	"treeline/pkg/registry"
	"treeline/pkg/service"
	"treeline/pkg/stage"
	"treeline/producer"
)

// serve runs one service, or all of them, until ctx ends or one fails for good.
func serve(ctx context.Context, command string, c *config.Config, log *slog.Logger, cluster *kafka.Cluster, board *control.Board) error {
	schemas, err := registry.New(c, cluster)
	if err != nil {
		return err
	}
	env := func(name string) stage.Env {
		return stage.Env{Config: c, Log: log.With("service", name), Kafka: cluster, Registry: schemas, Board: board}
	}
	services := map[string]func(context.Context) error{
		"producer": producer.Service(env("producer")).Run,
		"enricher": enricher.Service(env("enricher")).Run,
		"consumer": consumer.Service(env("consumer")).Run,
	}
	if _, set := os.LookupEnv("GOGC"); !set && (command == "consumer" || command == "producer") {
		debug.SetGCPercent(50) // their heaps are large buffers without pointers, so collecting more often costs little
	}
	group, ctx := errgroup.WithContext(ctx)
	for name, run := range services {
		if command == name || command == "run" {
			group.Go(func() error { return run(ctx) })
		}
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	schemas.Handle(mux)
	// Services on one machine may share a configuration, and so an address. One of them serves it.
	group.Go(func() error {
		return service.Retry(ctx, log, func(ctx context.Context) error { return listen(ctx, log, c.HTTP.Listen, mux) })
	})
	if err := group.Wait(); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

func listen(ctx context.Context, log *slog.Logger, address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("serve HTTP: %w; the pipeline runs without it, or give this process its own http.listen", err)
	}
	log.Info("serving HTTP", "address", listener.Addr().String())
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}
