package stack

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Record is what another process needs to find a detached stack again.
type Record struct {
	Dir       string
	Embedded  bool
	Env       string
	Processes []RecordedProcess
}

// RecordedProcess is one of a stack's processes and the signal that ends it at once.
type RecordedProcess struct {
	Identity
	Abort syscall.Signal
}

// Record describes the stack as it runs now.
func (s *Stack) Record() Record {
	r := Record{Dir: s.Dir, Embedded: s.opts.Embedded, Env: s.Env()}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, server := range s.servers {
		for _, p := range server.processes() {
			r.Processes = append(r.Processes, RecordedProcess{p.id, p.abort})
		}
	}
	return r
}

// Running reports whether every recorded process is alive.
func (r Record) Running() bool {
	for _, p := range r.Processes {
		if !p.alive() {
			return false
		}
	}
	return len(r.Processes) > 0
}

// Destroy ends the recorded processes and removes their data. It skips the
// clean shutdown, which would only save what is about to be deleted.
func (r Record) Destroy() error {
	var err error
	for _, p := range r.Processes {
		err = errors.Join(err, p.end(p.Abort))
	}
	if err != nil {
		return err
	}
	if err := os.RemoveAll(r.Dir); err != nil {
		return fmt.Errorf("remove the stack's data: %w", err)
	}
	return nil
}
