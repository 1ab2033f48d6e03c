package stack

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/ClickHouse/clickhouse-go/v2"
)

const clickHouseSettings = `<clickhouse>
  <listen_host>127.0.0.1</listen_host>
  <tcp_port>%d</tcp_port>
  <http_port>%d</http_port>
  <query_log><database>system</database><table>query_log</table></query_log>
  <logger><console>1</console></logger>
  <log-level>warning</log-level>
  <users_config>%s</users_config>
  <shutdown_wait_unfinished>1</shutdown_wait_unfinished>
  %s
</clickhouse>
`

const clickHouseUsers = `<clickhouse>
  <profiles><default>%s</default></profiles>
  <quotas><default/></quotas>
  <users>
    <default>
      <password></password>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>default</profile>
      <quota>default</quota>
      <access_management>1</access_management>
      <named_collection_control>1</named_collection_control>
    </default>
    %s
  </users>
</clickhouse>
`

// clickHouseLean is the profile of Options.Lean. It saves a tenth of a small query's time.
const clickHouseLean = `<log_queries>0</log_queries>
    <query_profiler_real_time_period_ns>0</query_profiler_real_time_period_ns>
    <query_profiler_cpu_time_period_ns>0</query_profiler_cpu_time_period_ns>
    <memory_profiler_step>0</memory_profiler_step>
    <fsync_metadata>0</fsync_metadata>`

// clickHouseStrict has the checks of grants that a packaged server's configuration turns on.
const clickHouseStrict = `<access_control_improvements>
    <select_from_system_db_requires_grant>true</select_from_system_db_requires_grant>
    <table_engines_require_grant>true</table_engines_require_grant>
  </access_control_improvements>`

// ClickHouseUser is a user with a password and only the rights that its GRANT statements give.
type ClickHouseUser struct {
	XMLName  xml.Name // its name
	Password string   `xml:"password"`
	// More is further XML for the user's element.
	More   string   `xml:",innerxml"`
	Grants []string `xml:"grants>query"`
}

// clickHousePair has the relays' ports, so each instance reaches both shards, itself too, as any client does.
const clickHousePair = `<remote_servers><pair>
    <shard><replica><host>127.0.0.1</host><port>%d</port></replica></shard>
    <shard><replica><host>127.0.0.1</host><port>%d</port></replica></shard>
  </pair></remote_servers>`

// ClickHouse is ClickHouse's embedded build, run as a server. Its native port
// is reached only through a relay, because one TCP reset there would abort it.
type ClickHouse struct {
	*Server
	URL, HTTPURL string

	native, relay, web int
	// profile has the settings that all users share.
	profile string
}

func (s *Stack) startClickHouse(ctx context.Context) error {
	c, err := s.newClickHouse()
	if err != nil {
		return err
	}
	s.ClickHouse, s.ClickHouseURL, s.ClickHouseHTTPURL = c.Server, c.URL, c.HTTPURL
	if s.opts.Lean {
		c.profile = clickHouseLean
	}
	return c.start(ctx, "")
}

// StartClickHouse starts a further instance, which has the given users beside default.
func (s *Stack) StartClickHouse(ctx context.Context, users []ClickHouseUser) (*ClickHouse, error) {
	c, err := s.newClickHouse()
	if err != nil {
		return nil, err
	}
	return c, c.start(ctx, clickHouseStrict, users...)
}

// StartShards starts two further instances, which both know the cluster "pair", with each as one shard.
func (s *Stack) StartShards(ctx context.Context) ([]*ClickHouse, error) {
	first, firstErr := s.newClickHouse()
	second, secondErr := s.newClickHouse()
	if err := errors.Join(firstErr, secondErr); err != nil {
		return nil, err
	}
	cluster := fmt.Sprintf(clickHousePair, first.relay, second.relay)
	return []*ClickHouse{first, second}, errors.Join(first.start(ctx, cluster), second.start(ctx, cluster))
}

func (s *Stack) newClickHouse() (*ClickHouse, error) {
	if s.external {
		return nil, ErrExternal
	}
	c := &ClickHouse{Server: s.newServer("clickhouse")}
	if err := s.ports.reserve(&c.native, &c.relay, &c.web); err != nil {
		return nil, err
	}
	c.URL, c.HTTPURL = fmt.Sprintf("clickhouse://default@%s/default", loopback(c.relay)), "http://"+loopback(c.web)
	// The server stops first: the end of the relay would reset its connections.
	c.programs = []program{{
		name: "ClickHouse",
		path: s.opts.Devstack,
		args: []string{"clickhouse", "--library", s.tools.chdbLibrary, "--config", c.Dir + ".xml", "--dir", c.Dir, "--http-url", c.HTTPURL},
		dir:  c.Dir,
		// It says so when it had to hang up on clients that stayed connected.
		stopStatus: 1,
	}, {
		name: "ClickHouse's relay",
		path: s.opts.Devstack,
		args: []string{"relay", "--port", strconv.Itoa(c.relay), "--server-port", strconv.Itoa(c.native), "--http-url", c.HTTPURL},
	}}
	c.probe = func(ctx context.Context) error { return probeClickHouse(ctx, c.HTTPURL, loopback(c.relay)) }
	return c, nil
}

func (c *ClickHouse) start(ctx context.Context, settings string, further ...ClickHouseUser) error {
	users := c.Dir + "-users.xml"
	accounts, err := xml.Marshal(further)
	if err := errors.Join(
		err,
		os.Mkdir(c.Dir, 0o700),
		os.WriteFile(c.Dir+".xml", fmt.Appendf(nil, clickHouseSettings, c.native, c.web, users, settings), 0o644),
		os.WriteFile(users, fmt.Appendf(nil, clickHouseUsers, c.profile, accounts), 0o644),
	); err != nil {
		return fmt.Errorf("write ClickHouse's configuration: %w", err)
	}
	return c.Start(ctx)
}

// OpenClickHouse connects to the ClickHouse database that url names.
func OpenClickHouse(url string) (clickhouse.Conn, error) {
	options, err := clickhouse.ParseDSN(url)
	if err != nil {
		return nil, fmt.Errorf("read ClickHouse's URL: %w", err)
	}
	return clickhouse.Open(options)
}

// probeClickHouse relies on the server opening its native port before its HTTP port.
func probeClickHouse(ctx context.Context, httpURL, relay string) error {
	if err := probeHTTP(ctx, httpURL+"/?query=SELECT+1"); err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", relay)
	if err != nil {
		return err
	}
	return conn.Close()
}
