// Package stage owns what the producer, the enricher and the consumer are started with.
package stage

import (
	"log/slog"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/identity"
	"treeline/pkg/kafka"
	"treeline/pkg/registry"
)

// Env is a service's configuration and log, and the connections that the services of one process share.
type Env struct {
	Config   *config.Config
	Log      *slog.Logger
	Kafka    *kafka.Cluster
	Registry *registry.Registry
	Identity *identity.Guard
	Board    *control.Board
}
