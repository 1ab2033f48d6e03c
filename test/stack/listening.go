package stack

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"time"
)

var servingAt = regexp.MustCompile(`msg="serving HTTP" address=(\S+)`)

// Address returns the host and port that a Treeline service has chosen, once its log says so.
func (p *Process) Address(ctx context.Context) (string, error) {
	for {
		log, err := os.ReadFile(p.log)
		if err != nil {
			return "", err
		}
		if m := servingAt.FindSubmatch(log); m != nil {
			return string(m[1]), nil
		}
		select {
		case <-p.Done():
			return "", fmt.Errorf("%s exited; %s", p.name, p.LogTail())
		case <-ctx.Done():
			return "", fmt.Errorf("wait for %s to listen: %w", p.name, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}
