package config

import (
	"slices"
	"strings"
)

// SASL is a login to Kafka.
type SASL struct {
	Mechanism string `yaml:"mechanism"`
	User      string `yaml:"user"`
	Password  string `yaml:"password"`
}

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
)

// HTTPSystem is Treeline's own port. Only the commands that serve on it need its tokens.
const HTTPSystem System = "http"

// checkSecurity leaves a system with a missing variable or file to Need.
func (c *Config) checkSecurity(f *faults) {
	for i, token := range c.HTTP.Tokens {
		f.unless(token != "" || c.unset[HTTPSystem] != nil, "entry %d of http.tokens is empty; give it a long random value", i+1)
		f.unless(token == strings.TrimSpace(token) && !strings.ContainsAny(token, "\r\n"), "entry %d of http.tokens has a line break, or a space at one end, so no client could send it; remove that", i+1)
	}
	if t := c.HTTP.TLS; t != nil {
		f.unless(t.Cert != "" && t.Key != "", "http.tls lacks cert or key; name the PEM files of the server's certificate, or remove tls")
	}
	if s := c.Kafka.SASL; s != nil && c.unset[KafkaSystem] == nil {
		s.Mechanism = strings.ToUpper(s.Mechanism)
		f.unless(slices.Contains([]string{Plain, ScramSHA256, ScramSHA512}, s.Mechanism), "kafka.sasl.mechanism is missing or unknown; write %s, %s or %s", Plain, ScramSHA256, ScramSHA512)
		f.unless(s.User != "" && s.Password != "", "kafka.sasl lacks user or password; give both, or remove sasl")
	}
}
