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
	group.Go(func() error { return listen(ctx, log, c.HTTP.Listen, mux) })
	if err := group.Wait(); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

// listen waits for its address. Services on one machine may share a configuration, and then one of them serves it.
func listen(ctx context.Context, log *slog.Logger, address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Warn("running without HTTP until the address is free; or give this process its own http.listen", "error", err)
	}
	for ; err != nil; listener, err = net.Listen("tcp", address) {
		if service.Sleep(ctx, time.Second) != nil {
			return nil
		}
	}
	log.Info("serving HTTP", "address", listener.Addr().String())
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return fmt.Errorf("serve HTTP on %s: %w", address, err)
	}
	return nil
}
