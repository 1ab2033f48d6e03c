package stack

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// dieWithParent does nothing: macOS cannot tie a process to its parent, so the
// servers of a test binary that crashes stay behind.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}

func identify(pid int) (Identity, bool) {
	out, err := exec.Command("ps", "-o", "state=,lstart=", "-p", strconv.Itoa(pid)).Output()
	fields := strings.Fields(string(out))
	if err != nil || len(fields) == 0 || strings.HasPrefix(fields[0], "Z") {
		return Identity{}, false
	}
	return Identity{pid, strings.Join(fields[1:], " ")}, true
}

func children(parent int) []Identity {
	// pgrep fails when there are none.
	out, _ := exec.Command("pgrep", "-P", strconv.Itoa(parent)).Output()
	var found []Identity
	for _, field := range strings.Fields(string(out)) {
		pid, _ := strconv.Atoi(field)
		if id, ok := identify(pid); ok {
			found = append(found, id)
		}
	}
	return found
}

func peakRSS(int) (int64, error) {
	return 0, fmt.Errorf("%w on macOS; measure on Linux", errors.ErrUnsupported)
}
