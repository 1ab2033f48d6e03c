// Command devstack runs PostgreSQL, Kafka and ClickHouse on this machine, and
// the demo on top of them. It is a development tool and no part of treeline.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type commands struct {
	Up   upCommand   `cmd:"" help:"Start the servers and leave them running."`
	Down downCommand `cmd:"" help:"Stop the servers that up started and remove their data."`
	Demo demoCommand `cmd:"" help:"Show Treeline at work on servers of its own."`

	// A stack runs these as its child processes.
	ClickHouse clickHouseCommand `cmd:"" hidden:"" name:"clickhouse"`
	Relay      relayCommand      `cmd:"" hidden:""`
	Broker     brokerCommand     `cmd:"" hidden:""`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	cli := kong.Parse(&commands{},
		kong.Name("devstack"),
		kong.Description("Local PostgreSQL, Kafka and ClickHouse for Treeline."),
		kong.BindTo(ctx, (*context.Context)(nil)))
	cli.FatalIfErrorf(cli.Run())
}
