package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// brokerCommand serves the Kafka protocol without Java.
type brokerCommand struct {
	Port int    `required:""`
	Dir  string `required:""`
}

func (c brokerCommand) Run(ctx context.Context) error {
	cluster, err := kfake.NewCluster(
		kfake.Ports(c.Port),
		kfake.DataDir(c.Dir),
		kfake.GroupMinSessionTimeout(time.Second),
	)
	if err != nil {
		return fmt.Errorf("start the embedded broker: %w", err)
	}
	<-ctx.Done()
	cluster.Close()
	return nil
}
