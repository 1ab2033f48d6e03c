package stack

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// Identity names one process for good. A PID alone does not: once its process
// has ended, a signal sent to it could reach a stranger.
type Identity struct {
	PID int
	// Started is the start time, in whatever form the system reports it.
	Started string
}

func (id Identity) alive() bool {
	now, ok := identify(id.PID)
	return ok && now == id
}

// signal does nothing to a process that has ended.
func (id Identity) signal(sig syscall.Signal) error {
	if !id.alive() {
		return nil
	}
	if err := syscall.Kill(id.PID, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("send signal %d to process %d: %w", sig, id.PID, err)
	}
	return nil
}

// signalFamily signals the process and then its children. A process group would
// not do, because each PostgreSQL backend starts a session of its own.
func (id Identity) signalFamily(sig syscall.Signal) error {
	if !id.alive() {
		return nil
	}
	err := id.signal(sig)
	for _, child := range children(id.PID) {
		err = errors.Join(err, child.signal(sig))
	}
	return err
}

// end sends sig to the process and its children, frozen or not, and waits
// until they are gone.
func (id Identity) end(sig syscall.Signal) error {
	// Freeze first, or a child could be born after the list was made.
	if err := id.signal(syscall.SIGSTOP); err != nil || !id.alive() {
		return err
	}
	family := append(children(id.PID), id)
	var err error
	for _, member := range family {
		err = errors.Join(err, member.signal(sig), member.signal(syscall.SIGCONT))
	}
	if err != nil {
		return err
	}
	deadline := time.Now().Add(stopTimeout)
	for slices.ContainsFunc(family, Identity.alive) {
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d or a child of it still runs %s after signal %d; end it by hand", id.PID, stopTimeout, sig)
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}
