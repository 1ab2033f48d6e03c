package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"treeline/test/stack"
)

// stateDir remembers a running stack between up and down.
type stateDir struct {
	Dir string `default:".stack" help:"Where to keep the servers' addresses and process ids."`
}

func (d stateDir) envFile() string    { return filepath.Join(d.Dir, "env") }
func (d stateDir) recordFile() string { return filepath.Join(d.Dir, "stack.json") }

// open locks the directory and reads its record, which is nil without a stack.
func (d stateDir) open(ctx context.Context) (record *stack.Record, unlock func(), err error) {
	if err := os.MkdirAll(d.Dir, 0o755); err != nil {
		return nil, nil, err
	}
	if unlock, err = stack.Lock(ctx, filepath.Join(d.Dir, "lock")); err != nil {
		return nil, nil, err
	}
	data, err := os.ReadFile(d.recordFile())
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		unlock()
		return nil, nil, fmt.Errorf("read %s: %w; stop its servers by hand and delete it", d.recordFile(), err)
	}
	return record, unlock, nil
}

func (d stateDir) save(record stack.Record) error {
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(d.recordFile(), data, 0o644)
}

func (d stateDir) destroy(record stack.Record) error {
	if err := record.Destroy(); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(d.envFile()), os.Remove(d.recordFile()))
}

type upCommand struct {
	stateDir
	Kafka string `enum:"apache,embedded" default:"apache" env:"KAFKA" help:"The broker: apache, or embedded, which needs no Java."`
}

func (c upCommand) Run(ctx context.Context) error {
	record, unlock, err := c.open(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	if record != nil && record.Running() {
		if record.Embedded != c.embedded() {
			return fmt.Errorf("the running stack has another broker than %s; run make stack-down first", c.Kafka)
		}
		return c.announce(*record)
	}
	if record != nil {
		fmt.Println("A server of the previous stack has ended; replacing that stack with an empty one.")
		if err := c.destroy(*record); err != nil {
			return err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	s, err := stack.Start(ctx, stack.Options{Devstack: self, Embedded: c.embedded(), Detached: true})
	if err != nil {
		return err
	}
	if err := c.save(s.Record()); err != nil {
		return errors.Join(err, s.Close())
	}
	return c.announce(s.Record())
}

func (c upCommand) embedded() bool { return c.Kafka == "embedded" }

func (c upCommand) announce(record stack.Record) error {
	if err := os.WriteFile(c.envFile(), []byte(record.Env), 0o644); err != nil {
		return err
	}
	fmt.Printf("The servers are up, with data and logs in %s. %s holds:\n%s", record.Dir, c.envFile(), record.Env)
	return nil
}

type downCommand struct{ stateDir }

func (c downCommand) Run(ctx context.Context) error {
	record, unlock, err := c.open(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	if record == nil {
		fmt.Println("No stack is running.")
		return nil
	}
	if err := c.destroy(*record); err != nil {
		return err
	}
	fmt.Println("The servers are stopped and their data is removed.")
	return nil
}
