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
fsync = %t
`

// postgresAccess trusts everyone except the members of password_users.
const postgresAccess = `
host all         +password_users 127.0.0.1/32 scram-sha-256
host replication +password_users 127.0.0.1/32 scram-sha-256
host all         all             127.0.0.1/32 trust
host replication all             127.0.0.1/32 trust
`

// Postgres is a PostgreSQL server.
type Postgres struct {
	*Server
	// URL is a superuser's.
	URL string

	bin   string
	port  int
	fsync bool
	owner *syscall.Credential
}

func (s *Stack) startPostgres(ctx context.Context) error {
	p, err := s.StartPostgres(ctx, s.PostgresBin)
	if err == nil {
		s.Postgres, s.PostgresURL = p.Server, p.URL
	}
	return err
}

// StartPostgres starts a further server, with the programs in bin.
func (s *Stack) StartPostgres(ctx context.Context, bin string) (*Postgres, error) {
	p, err := s.newPostgres(bin)
	if err != nil {
		return nil, err
	}
	if err := p.create(ctx, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"); err != nil {
		return nil, err
	}
	if err := p.Start(ctx); err != nil {
		return nil, err
	}
	if err := execPostgres(ctx, p.URL, "CREATE ROLE password_users"); err != nil {
		return nil, fmt.Errorf("create role password_users: %w", err)
	}
	return p, nil
}

// StartStandby starts a copy of primary that follows it through a new physical slot. From version 17 it can copy failover slots.
func (s *Stack) StartStandby(ctx context.Context, primary *Postgres, slot string) (*Postgres, error) {
	p, err := s.newPostgres(primary.bin)
	if err != nil {
		return nil, err
	}
	if err := p.create(ctx, "pg_basebackup", "--dbname="+primary.URL, "--checkpoint=fast", "--write-recovery-conf", "--create-slot", "--slot="+slot); err != nil {
		return nil, err
	}
	return p, p.Start(ctx)
}

func (s *Stack) newPostgres(bin string) (_ *Postgres, err error) {
	if s.external {
		return nil, ErrExternal
	}
	p := &Postgres{Server: s.newServer("postgres"), bin: bin, fsync: !s.opts.Lean}
	if err := s.ports.reserve(&p.port); err != nil {
		return nil, err
	}
	if p.owner, err = postgresOwner(); err != nil {
		return nil, err
	}
	p.URL = fmt.Sprintf("postgres://postgres@%s/postgres", loopback(p.port))
	p.programs = []program{{
		name: "PostgreSQL",
		path: filepath.Join(bin, "postgres"),
		args: []string{"-D", p.Dir},
		dir:  p.Dir,
		user: p.owner,
		stop: syscall.SIGINT,
		// Unlike SIGKILL, this lets it give back its shared memory.
		abort: syscall.SIGQUIT,
	}}
	p.probe = func(ctx context.Context) error { return execPostgres(ctx, p.URL, "SELECT 1") }
	return p, nil
}

// create has one of PostgreSQL's programs fill the data directory.
func (p *Postgres) create(ctx context.Context, program string, args ...string) error {
	if err := errors.Join(os.Mkdir(p.Dir, 0o700), p.own(p.Dir)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(p.bin, program), append(args, "--pgdata", p.Dir, "--no-sync")...)
	cmd.Dir = p.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.owner}
	if err := run(cmd); err != nil {
		return fmt.Errorf("create PostgreSQL's data directory: %w", err)
	}
	return errors.Join(p.WriteFile("postgresql.conf", fmt.Appendf(nil, postgresSettings, p.port, p.fsync)), p.WriteFile("pg_hba.conf", []byte(postgresAccess)))
}

// WriteFile puts a file into the data directory, for the server alone to read.
func (p *Postgres) WriteFile(name string, data []byte) error {
	path := filepath.Join(p.Dir, name)
	return errors.Join(os.WriteFile(path, data, 0o600), p.own(path))
}

func (p *Postgres) own(path string) error {
	if p.owner == nil {
		return nil
	}
	return os.Chown(path, int(p.owner.Uid), int(p.owner.Gid))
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
