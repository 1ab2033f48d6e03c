package warehouse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"treeline/pkg/service"
)

// ErrSeveralServers reports a URL that leads to servers which do not share their tables. The ledger would be on one, and the rows on another.
var ErrSeveralServers = errors.New("clickhouse.url leads to several servers, and they do not replicate the database")

// server is what one connection has found at its end.
type server struct {
	// name is empty if there was no answer. Copies of one disk have the same UUID, so it has the host and the port too.
	name       string
	replicated bool
}

const (
	// connectionsEach is how often each address is tried, since a balancer may stand behind it.
	connectionsEach = 8
	probeTimeout    = 3 * time.Second
)

// CheckOneServer refuses several hosts, or a balancer, unless the database is replicated. A cluster's URL may lead to any of its servers.
func (db *DB) CheckOneServer(ctx context.Context) error {
	if db.config.ClickHouse.Cluster != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	servers := make([]server, connectionsEach*len(db.options.Addr))
	var probing sync.WaitGroup
	for i := range servers {
		probing.Go(func() { servers[i] = db.probe(ctx, db.options.Addr[i/connectionsEach]) })
	}
	probing.Wait()
	servers = slices.DeleteFunc(servers, func(s server) bool { return s.name == "" })
	other := slices.IndexFunc(servers, func(s server) bool { return s.name != servers[0].name })
	if other < 0 || !slices.ContainsFunc(servers, func(s server) bool { return !s.replicated }) {
		return nil
	}
	return service.Fatal(fmt.Errorf("%w (%s and %s); name one server, or on each of them run %s", ErrSeveralServers, servers[0].name, servers[other].name, db.createReplicated()))
}

func (db *DB) createReplicated() string {
	return "CREATE DATABASE " + Quote(db.Database) + " ENGINE = Replicated('/treeline/" + db.Database + "/{shard}', '{shard}', '{replica}')"
}

// probe asks over a connection of its own. In ClickHouse Cloud a database is shared, also one that has yet to be created.
func (db *DB) probe(ctx context.Context, address string) (s server) {
	options := db.options
	options.Addr, options.DialTimeout = []string{address}, probeTimeout
	conn, err := dial(db.config, options, db.Database)
	if err != nil {
		return server{}
	}
	defer conn.Close()
	if err := conn.QueryRow(ctx, `SELECT concat(hostName(), ':', toString(tcpPort()), ', ', toString(serverUUID())),
		toBool(getSetting('cloud_mode') OR countIf(engine IN ('Replicated', 'Shared')) > 0) FROM system.databases WHERE name = `+Literal(db.Database)).Scan(&s.name, &s.replicated); err != nil {
		return server{}
	}
	return s
}
