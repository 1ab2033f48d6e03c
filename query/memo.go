package query

import (
	"crypto/sha256"
	"sync"
	"time"
)

// memo remembers a bounded number of values for a while.
type memo[V any] struct {
	life    time.Duration
	mu      sync.Mutex
	entries map[[sha256.Size]byte]memoEntry[V]
}

type memoEntry[V any] struct {
	value V
	at    time.Time
}

const memoEntries = 20_000

func (m *memo[V]) get(key string) (value V, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, known := m.entries[sha256.Sum256([]byte(key))]
	return e.value, known && time.Since(e.at) < m.life
}

func (m *memo[V]) put(key string, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil || len(m.entries) == memoEntries {
		m.entries = map[[sha256.Size]byte]memoEntry[V]{}
	}
	m.entries[sha256.Sum256([]byte(key))] = memoEntry[V]{value, time.Now()}
}
