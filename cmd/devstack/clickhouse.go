package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"
)

// serveForever opens the ports and then keeps "clickhouse local" from exiting.
const serveForever = `SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
SELECT sleep(1) FROM system.numbers SETTINGS max_block_size = 1, log_queries = 0 FORMAT Null`

// stopServing ends that query, the only one without a user, upon which the
// engine flushes its logs and shuts down.
const stopServing = `KILL QUERY WHERE user = '' AND query LIKE 'SELECT sleep(1) FROM system.numbers%'`

// clickHouseCommand runs the ClickHouse engine in chDB's library as a server.
type clickHouseCommand struct {
	Library string `required:""`
	Config  string `required:""`
	Dir     string `required:""`
	HTTPURL string `required:"" name:"http-url"`
}

func (c clickHouseCommand) Run(ctx context.Context) error {
	library, err := purego.Dlopen(c.Library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("load ClickHouse: %w; delete %s to have it downloaded again", err, c.Library)
	}
	var (
		runMain     func(argc int32, argv **byte) uintptr
		resultError func(result uintptr) string
	)
	purego.RegisterLibFunc(&runMain, library, "chdb_query_cmdline")
	purego.RegisterLibFunc(&resultError, library, "chdb_result_error")

	args := []string{"clickhouse", "--config-file=" + c.Config, "--path=" + c.Dir, "--query=" + serveForever}
	argv := make([]*byte, len(args)+1)
	for i, arg := range args {
		argv[i] = &append([]byte(arg), 0)[0]
	}
	ended := make(chan string, 1) // why it ended
	go func() {
		result := runMain(int32(len(args)), &argv[0])
		runtime.KeepAlive(argv)
		ended <- resultError(result)
	}()
	select {
	case reason := <-ended:
		return fmt.Errorf("ClickHouse stopped serving by itself; see the lines above: %s", reason)
	case <-ctx.Done():
	}
	// The engine may go down before it answers, so only the end of its main counts.
	if response, err := http.Post(c.HTTPURL, "text/plain", strings.NewReader(stopServing)); err != nil {
		fmt.Fprintln(os.Stderr, "ask ClickHouse to shut down:", err)
	} else {
		_ = response.Body.Close()
	}
	http.DefaultClient.CloseIdleConnections()
	<-ended
	return nil
}
