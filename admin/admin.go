// Package admin holds the commands that look across systems. It asks the services for reloads, and does none itself.
package admin

import (
	"context"
	"io"
	"time"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/identity"
	"treeline/pkg/kafka"
	"treeline/pkg/postgres"
	"treeline/pkg/service"
)

// Admin is the commands' configuration and shared connections.
type Admin struct {
	Config   *config.Config
	Kafka    *kafka.Cluster
	Board    *control.Board
	Identity *identity.Guard
	Out      io.Writer
}

const pollEvery = 100 * time.Millisecond

// now returns the source's time, waiting for a server that is starting.
func (a Admin) now(ctx context.Context) (event.Version, error) {
	for {
		conn, err := postgres.Connect(ctx, a.Config)
		if err == nil {
			defer postgres.Close(conn)
			return postgres.Now(ctx, conn)
		}
		if service.IsFatal(err) || service.Sleep(ctx, 5*pollEvery) != nil {
			return 0, err
		}
	}
}

// sources names the tables that a target is made from.
func sources(target config.Target) (names []string) {
	for _, table := range target.Inputs {
		names = append(names, table.String())
	}
	return names
}
