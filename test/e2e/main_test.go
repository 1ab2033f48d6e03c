package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"treeline/test/stack"
)

var (
	servers  *stack.Stack
	treeline string
)

func TestMain(m *testing.M) {
	if err := withServers(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// withServers leaves the tests' own verdict to the testing package.
func withServers(m *testing.M) (err error) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "treeline-e2e-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binaries, err := stack.Build(ctx, dir)
	if err != nil {
		return err
	}
	treeline = cmp.Or(os.Getenv("TREELINE_BINARY"), binaries.Treeline)
	for name, value := range inventedAWS {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	if stack.ExternalFromEnv() {
		pipelines.Store(rand.Int32N(1 << 30)) // earlier runs have left their roles there
		servers, err = stack.External(ctx)
	} else {
		servers, err = stack.Start(ctx, stack.Options{Devstack: binaries.Devstack, Embedded: stack.EmbeddedFromEnv(), Cluster: stack.ClusterFromEnv(), Guarded: true, Lean: true})
	}
	if err != nil {
		return err
	}
	m.Run()
	return servers.Close()
}
