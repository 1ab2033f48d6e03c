package stack

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the range that systems hand to outgoing connections,
// one of which could otherwise take the port of a server that is restarting.
const (
	firstPort = 20000
	portCount = 12000
)

// portSet keeps other stacks off this stack's TCP ports, also while a server is
// down, by holding the UDP port of the same number.
type portSet struct {
	mu   sync.Mutex
	held []net.PacketConn
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// reserve sets each of ports to a free port.
func (s *portSet) reserve(ports ...*int) error {
	for _, port := range ports {
		var err error
		for range 100 {
			*port = firstPort + rand.IntN(portCount)
			if err = s.hold(*port); err == nil {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("find a free port on 127.0.0.1: %w", err)
		}
	}
	return nil
}

func (s *portSet) hold(port int) error {
	token, err := net.ListenPacket("udp", loopback(port))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		_ = token.Close()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, token)
	return listener.Close()
}

func (s *portSet) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, token := range s.held {
		_ = token.Close()
	}
	s.held = nil
}
