package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// TLS names the PEM files for one side of a connection.
type TLS struct {
	// CA vouches for the other side. A client without one trusts the system's; a server with one demands a certificate.
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Load reads the files, for a client or a server. It returns nil if t is. section is t's place in the file.
func (t *TLS) Load(section string) (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		if err != nil {
			return nil, Invalid(fmt.Errorf("%s.ca: %w; name a PEM file that this user can read", section, err))
		}
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, Invalid(fmt.Errorf("%s.ca: %s holds no certificate; name a PEM file", section, t.CA))
		}
		c.ClientCAs = c.RootCAs
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if err != nil {
			return nil, Invalid(fmt.Errorf("%s: %w; cert and key must name the PEM files of one certificate", section, err))
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}
