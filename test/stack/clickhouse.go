package stack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
)

const clickHouseSettings = `<clickhouse>
  <listen_host>127.0.0.1</listen_host>
  <tcp_port>%d</tcp_port>
  <http_port>%d</http_port>
  <query_log><database>system</database><table>query_log</table></query_log>
  <logger><level>fatal</level><console>1</console></logger>
  <users_config>%s</users_config>
  <shutdown_wait_unfinished>1</shutdown_wait_unfinished>
</clickhouse>
`

const clickHouseUsers = `<clickhouse>
  <profiles><default/></profiles>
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
  </users>
</clickhouse>
`

// startClickHouse runs ClickHouse's embedded build as a server. Its native port
// is reached only through a relay, because one TCP reset there would abort it.
func (s *Stack) startClickHouse(ctx context.Context, library string) error {
	var native, relay, web int
	if err := s.ports.reserve(&native, &relay, &web); err != nil {
		return err
	}
	s.ClickHouseURL = fmt.Sprintf("clickhouse://default@%s/default", loopback(relay))
	s.ClickHouseHTTPURL = "http://" + loopback(web)
	s.ClickHouse = s.newServer("clickhouse")

	dir := s.ClickHouse.Dir
	config, users := dir+".xml", dir+"-users.xml"
	if err := errors.Join(
		os.Mkdir(dir, 0o700),
		os.WriteFile(config, fmt.Appendf(nil, clickHouseSettings, native, web, users), 0o644),
		os.WriteFile(users, []byte(clickHouseUsers), 0o644),
	); err != nil {
		return fmt.Errorf("write ClickHouse's configuration: %w", err)
	}
	// The server stops first: the end of the relay would reset its connections.
	s.ClickHouse.programs = []program{{
		name: "ClickHouse",
		path: s.opts.Devstack,
		args: []string{"clickhouse", "--library", library, "--config", config, "--dir", dir, "--http-url", s.ClickHouseHTTPURL},
		dir:  dir,
		// It says so when it had to hang up on clients that stayed connected.
		stopStatus: 1,
	}, {
		name: "ClickHouse's relay",
		path: s.opts.Devstack,
		args: []string{"relay", "--port", strconv.Itoa(relay), "--server-port", strconv.Itoa(native), "--http-url", s.ClickHouseHTTPURL},
	}}
	s.ClickHouse.probe = func(ctx context.Context) error {
		return probeClickHouse(ctx, s.ClickHouseHTTPURL, loopback(relay))
	}
	return s.ClickHouse.Start(ctx)
}

// ClickHouseDatabaseURL is ClickHouseURL with another database.
func (s *Stack) ClickHouseDatabaseURL(database string) string {
	return strings.TrimSuffix(s.ClickHouseURL, "default") + database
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
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, httpURL+"/?query=SELECT+1", nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("SELECT 1 got %s", response.Status)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", relay)
	if err != nil {
		return err
	}
	return conn.Close()
}
