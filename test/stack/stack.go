// Package stack owns the local servers behind the tests, the benchmarks and the
// demo: it installs PostgreSQL, Kafka and ClickHouse, runs them on loopback,
// and stops, kills or freezes them and any other process on request.
package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Options says how to run a stack.
type Options struct {
	// Devstack is the path of the devstack binary, which hosts ClickHouse, its
	// relay and the embedded broker. Build makes one.
	Devstack string
	// Embedded selects the embedded broker, which needs no Java. The default is
	// Apache Kafka.
	Embedded bool
	// Cluster runs three nodes of Apache Kafka instead of one. It cannot be Guarded.
	Cluster bool
	// Guarded gives Apache Kafka two further ports, with TLS, logins and ACLs, and the policy in Limits.java.
	Guarded bool
	// Lean saves work that the tests have no use for. The first ClickHouse neither logs nor profiles its queries,
	// and neither its definitions nor PostgreSQL's files are synced: they outlast a server's crash, but would not outlast the machine's.
	Lean bool
	// Detached lets the servers outlive this process. By default they die with it.
	Detached bool
}

// EmbeddedFromEnv reports whether the environment asks for the embedded broker.
func EmbeddedFromEnv() bool { return os.Getenv("KAFKA") == "embedded" }

// ClusterFromEnv reports whether the environment asks for three brokers.
func ClusterFromEnv() bool { return os.Getenv("KAFKA") == "cluster" }

// Stack is one PostgreSQL, one Kafka and one ClickHouse. Its URLs carry full
// rights and need no password.
type Stack struct {
	PostgresURL       string
	KafkaBrokers      string
	ClickHouseURL     string
	ClickHouseHTTPURL string
	// PostgresBin is the directory of psql, pgbench and pg_recvlogical.
	PostgresBin string

	// With Options.Guarded, KafkaSASL takes logins over TLS, and KafkaMutualTLS client certificates from Authority.
	KafkaSASL, KafkaMutualTLS string
	Authority                 *Authority

	Postgres, Kafka, ClickHouse *Server
	// Brokers has the nodes of Options.Cluster, by their ids. Kafka is the first.
	Brokers []*Server

	// Dir holds each server's data, configuration and log. It lies in the
	// temporary directory, which the postgres user can reach and a home may not be.
	Dir string

	external bool
	opts     Options
	tools    installation
	ports    portSet

	mu      sync.Mutex
	servers []*Server // the three, and all that tests have added
}

// Start installs what is missing and returns once all three servers answer.
func Start(ctx context.Context, opts Options) (*Stack, error) {
	if opts.Devstack == "" {
		return nil, errors.New("stack: Options.Devstack is empty; set it to the binary that Build makes")
	}
	tools, err := install(ctx, opts.Embedded)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "treeline-stack-")
	if err != nil {
		return nil, fmt.Errorf("create the stack's directory: %w", err)
	}
	s := &Stack{Dir: dir, PostgresBin: tools.postgresBin, opts: opts, tools: tools}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Stack) start(ctx context.Context) error {
	if err := os.Chmod(s.Dir, 0o711); err != nil {
		return fmt.Errorf("let the postgres user into the stack's directory: %w", err)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.startPostgres(ctx) })
	g.Go(func() error { return s.startClickHouse(ctx) })
	g.Go(func() error {
		if s.opts.Embedded {
			return s.startEmbeddedBroker(ctx)
		}
		if s.opts.Cluster {
			return s.startKafkaCluster(ctx)
		}
		return s.startApacheKafka(ctx, s.tools.kafkaJars)
	})
	return g.Wait()
}

// Env returns the stack's addresses as NAME=value lines.
func (s *Stack) Env() string {
	return fmt.Sprintf("POSTGRES_URL=%s\nKAFKA_BROKERS=%s\nCLICKHOUSE_URL=%s\nCLICKHOUSE_HTTP_URL=%s\n",
		s.PostgresURL, s.KafkaBrokers, s.ClickHouseURL, s.ClickHouseHTTPURL)
}

// Close ends the servers, whatever state they are in, and removes their data.
func (s *Stack) Close() error {
	if s.external {
		return nil
	}
	defer s.ports.release()
	return s.Record().Destroy()
}
