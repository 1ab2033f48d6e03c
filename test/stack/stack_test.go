package stack

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The crash tests prove nothing if a fault does not reach the server, or if a
// restart loses its data.
func TestStack(t *testing.T) {
	devstack := filepath.Join(t.TempDir(), "devstack")
	must(t, run(exec.Command("go", "build", "-buildvcs=false", "-o", devstack, "treeline/cmd/devstack")))
	s, err := Start(t.Context(), Options{Devstack: devstack, Embedded: EmbeddedFromEnv()})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })

	t.Run("PostgreSQL", func(t *testing.T) {
		must(t, execPostgres(t.Context(), s.PostgresURL, "CREATE TABLE kept ()"))
		survivesFaults(t, s.Postgres, func(ctx context.Context) error {
			return execPostgres(ctx, s.PostgresURL, "TABLE kept")
		})
	})

	t.Run("PostgreSQL freezes open connections", func(t *testing.T) {
		conn, err := pgx.Connect(t.Context(), s.PostgresURL)
		must(t, err)
		defer func() { _ = conn.Close(t.Context()) }()
		hangsWhileFrozen(t, s.Postgres, conn.Ping)
	})

	t.Run("PostgreSQL checks passwords", func(t *testing.T) {
		must(t, execPostgres(t.Context(), s.PostgresURL, "CREATE USER ann PASSWORD 'right' IN ROLE password_users"))
		as := func(password string) string {
			return strings.Replace(s.PostgresURL, "postgres@", "ann:"+password+"@", 1)
		}
		must(t, execPostgres(t.Context(), as("right"), "SELECT 1"))
		var refusal *pgconn.PgError
		if err := execPostgres(t.Context(), as("wrong"), "SELECT 1"); !errors.As(err, &refusal) || refusal.Code != "28P01" {
			t.Fatalf("a wrong password got %v, want invalid_password", err)
		}
	})

	t.Run("Kafka", func(t *testing.T) {
		client, err := kgo.NewClient(kgo.SeedBrokers(s.KafkaBrokers), kgo.MetadataMinAge(100*time.Millisecond))
		must(t, err)
		defer client.Close()
		_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, "kept")
		must(t, err)
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "kept"}).FirstErr())
		survivesFaults(t, s.Kafka, func(ctx context.Context) error {
			reader, err := kgo.NewClient(kgo.SeedBrokers(s.KafkaBrokers), kgo.ConsumeTopics("kept"))
			if err != nil {
				return err
			}
			defer reader.Close()
			return reader.PollFetches(ctx).Err()
		})
	})

	t.Run("ClickHouse", func(t *testing.T) {
		conn, err := OpenClickHouse(s.ClickHouseURL)
		must(t, err)
		defer func() { _ = conn.Close() }()
		must(t, conn.Exec(t.Context(), "CREATE DATABASE db"))
		must(t, conn.Exec(t.Context(), "CREATE TABLE db.kept ENGINE MergeTree ORDER BY n AS SELECT 1 AS n"))

		address, err := url.Parse(s.ClickHouseURL)
		must(t, err)
		for range 5 {
			rude, err := net.Dial("tcp", address.Host)
			must(t, err)
			must(t, errors.Join(rude.(*net.TCPConn).SetLinger(0), rude.Close())) // a reset
		}
		survivesFaults(t, s.ClickHouse, func(ctx context.Context) error {
			var n uint8
			return conn.QueryRow(ctx, "SELECT n FROM db.kept").Scan(&n)
		})
	})

	t.Run("two shards", func(t *testing.T) {
		shards, err := s.StartShards(t.Context())
		must(t, err)
		var reads []func(context.Context) error
		for i, shard := range shards {
			conn, err := OpenClickHouse(shard.URL)
			must(t, err)
			defer func() { _ = conn.Close() }()
			must(t, conn.Exec(t.Context(), "CREATE DATABASE db"))
			must(t, conn.Exec(t.Context(), "CREATE TABLE db.part ENGINE MergeTree ORDER BY n AS SELECT ? AS n", i+1))
			must(t, conn.Exec(t.Context(), "CREATE TABLE db.whole AS db.part ENGINE Distributed(pair, db, part)"))
			reads = append(reads, func(ctx context.Context) error {
				var got string // an instance that took the other for itself would have its own row twice
				err := conn.QueryRow(ctx, "SELECT toString(arraySort(groupArray((_shard_num, n)))) FROM db.whole").Scan(&got)
				if err == nil && got != "[(1,1),(2,2)]" {
					t.Errorf("instance %d reads %s", i+1, got)
				}
				return err
			})
		}
		survivesFaults(t, shards[1].Server, reads[0])
		survivesFaults(t, shards[0].Server, reads[1])
	})

	t.Run("Close", func(t *testing.T) {
		record := s.Record()
		must(t, s.Postgres.Freeze())
		must(t, s.Close())
		for _, p := range record.Processes {
			if p.alive() {
				t.Errorf("process %d outlived Close", p.PID)
			}
		}
		if exists(s.Dir) {
			t.Errorf("%s outlived Close", s.Dir)
		}
	})
}

// survivesFaults takes a function that reads what the server stored before the faults.
func survivesFaults(t *testing.T, server *Server, read func(context.Context) error) {
	t.Helper()
	must(t, within(t, time.Minute, read))
	for _, end := range []func() error{server.Stop, server.Kill} {
		must(t, end())
		if within(t, time.Second, read) == nil {
			t.Fatal("the server answers after its end")
		}
		must(t, server.Start(t.Context()))
		must(t, within(t, time.Minute, read))
	}
	hangsWhileFrozen(t, server, read)
	must(t, within(t, time.Minute, read))
}

func hangsWhileFrozen(t *testing.T, server *Server, read func(context.Context) error) {
	t.Helper()
	must(t, server.Freeze())
	if within(t, time.Second, read) == nil {
		t.Error("the server answers while frozen")
	}
	must(t, server.Thaw())
}

func within(t *testing.T, limit time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return do(ctx)
}

func TestProcessReportsFailure(t *testing.T) {
	p, err := Launch("sh", filepath.Join(t.TempDir(), "log"), "-c", "echo last words; exit 3")
	must(t, err)
	<-p.Done()
	var exit *exec.ExitError
	if err := p.Stop(); !errors.As(err, &exit) || exit.ExitCode() != 3 || !strings.Contains(err.Error(), "last words") {
		t.Fatalf("got %v, want status 3 and the end of the log", err)
	}
}

func TestRecordSparesReusedPID(t *testing.T) {
	p, err := Launch("sleep", filepath.Join(t.TempDir(), "log"), "60")
	must(t, err)
	defer func() { must(t, p.Kill()) }()
	earlier := RecordedProcess{Identity{p.id.PID, "earlier"}, p.abort}
	must(t, Record{Dir: t.TempDir(), Processes: []RecordedProcess{earlier}}.Destroy())
	if !p.id.alive() {
		t.Fatal("Destroy ended a process that only shared a recorded PID")
	}
}
