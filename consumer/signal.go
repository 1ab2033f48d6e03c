package consumer

import "sync"

// signal wakes any number of goroutines, again and again. The zero signal is ready for use.
type signal struct {
	mu     sync.Mutex
	raised chan struct{}
}

// next returns a channel that the next raise closes. Take it before looking at what the signal is about.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}
