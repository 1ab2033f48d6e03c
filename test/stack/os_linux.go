package stack

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Positions in /proc/PID/stat, counted from the field after the command name.
const (
	statState   = 0
	statParent  = 1
	statThreads = 17
	statStarted = 19
)

func dieWithParent(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }

// readStat returns nil for a process that has ended, reaped or not.
func readStat(pid int) []string {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return nil
	}
	line := string(data)
	fields := strings.Fields(line[strings.LastIndexByte(line, ')')+1:])
	// The first thread can be a zombie while others still hold ports and files.
	if len(fields) <= statStarted || fields[statState] == "Z" && fields[statThreads] == "1" {
		return nil
	}
	return fields
}

func identify(pid int) (Identity, bool) {
	stat := readStat(pid)
	if stat == nil {
		return Identity{}, false
	}
	return Identity{pid, stat[statStarted]}, true
}

func children(parent int) []Identity {
	entries, _ := os.ReadDir("/proc")
	var found []Identity
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if stat := readStat(pid); stat != nil && stat[statParent] == strconv.Itoa(parent) {
			found = append(found, Identity{pid, stat[statStarted]})
		}
	}
	return found
}

// peakRSS reads the kernel's high-water mark. The figure that wait4 gives will
// not do: it includes the memory of the parent at the time of the fork.
func peakRSS(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("find VmHWM: %w", err)
	}
	return kib << 10, nil
}
