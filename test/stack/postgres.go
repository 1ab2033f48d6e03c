package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// postgresSettings go in a file, not on the command line, so that a test can
// override them with ALTER SYSTEM.
const postgresSettings = `
listen_addresses = '127.0.0.1'
port = %d
unix_socket_directories = ''
wal_level = logical
max_replication_slots = 64
max_wal_senders = 64
max_connections = 300
shared_buffers = 512MB
max_wal_size = 4GB
dynamic_shared_memory_type = mmap
timezone = 'UTC'
`

// postgresAccess trusts everyone except the members of password_users.
const postgresAccess = `
host all         +password_users 127.0.0.1/32 scram-sha-256
host replication +password_users 127.0.0.1/32 scram-sha-256
host all         all             127.0.0.1/32 trust
host replication all             127.0.0.1/32 trust
`

func (s *Stack) startPostgres(ctx context.Context) error {
	var port int
	if err := s.ports.reserve(&port); err != nil {
		return err
	}
	owner, err := postgresOwner()
	if err != nil {
		return err
	}
	s.PostgresURL = fmt.Sprintf("postgres://postgres@%s/postgres", loopback(port))
	s.Postgres = s.newServer("postgres")
	s.Postgres.programs = []program{{
		name: "PostgreSQL",
		path: filepath.Join(s.PostgresBin, "postgres"),
		args: []string{"-D", s.Postgres.Dir},
		dir:  s.Postgres.Dir,
		user: owner,
		stop: syscall.SIGINT,
		// Unlike SIGKILL, this lets it give back its shared memory.
		abort: syscall.SIGQUIT,
	}}
	s.Postgres.probe = func(ctx context.Context) error { return execPostgres(ctx, s.PostgresURL, "SELECT 1") }

	if err := initPostgres(ctx, s.PostgresBin, s.Postgres.Dir, port, owner); err != nil {
		return fmt.Errorf("create PostgreSQL's data directory: %w", err)
	}
	if err := s.Postgres.Start(ctx); err != nil {
		return err
	}
	if err := execPostgres(ctx, s.PostgresURL, "CREATE ROLE password_users"); err != nil {
		return fmt.Errorf("create role password_users: %w", err)
	}
	return nil
}

func initPostgres(ctx context.Context, bin, dir string, port int, owner *syscall.Credential) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if owner != nil {
		if err := os.Chown(dir, int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	initdb := exec.CommandContext(ctx, filepath.Join(bin, "initdb"),
		"--pgdata", dir, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	initdb.Dir = dir
	initdb.SysProcAttr = &syscall.SysProcAttr{Credential: owner}
	if err := run(initdb); err != nil {
		return err
	}
	// Both files exist, so they keep their owner.
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "postgresql.conf"), fmt.Appendf(nil, postgresSettings, port), 0o600),
		os.WriteFile(filepath.Join(dir, "pg_hba.conf"), []byte(postgresAccess), 0o600),
	)
}

// postgresOwner returns whom PostgreSQL must run as, or nil for the current user.
func postgresOwner() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL refuses to run as root: %w; add it with: useradd --system postgres", err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, fmt.Errorf("read the ids of user postgres: %w", err)
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}

func execPostgres(ctx context.Context, url, sql string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}
