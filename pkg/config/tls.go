package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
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
		pem, err := readText(t.CA)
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
		pair, err := t.pair()
		if err != nil {
			return nil, Invalid(fmt.Errorf("%s: %w; cert and key must name the PEM files of one certificate and its unencrypted key", section, err))
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}

func (t *TLS) pair() (tls.Certificate, error) {
	if t.Cert == "" || t.Key == "" {
		return tls.Certificate{}, errors.New("only one of cert and key is given")
	}
	if strings.Contains(t.Key, "-----BEGIN") { // the error of opening it would quote it
		return tls.Certificate{}, errors.New("key holds the key itself, not a path")
	}
	cert, err := readText(t.Cert)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readText(t.Key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// TLSRemedy says how to mend a handshake that failed by the settings, and returns "" for
// any other error. ca and cert are the names of the settings for the CA and the client's certificate.
func TLSRemedy(err error, ca, cert string) string {
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "use a host name that the server's certificate has"
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return "renew the server's certificate, or correct this machine's clock"
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(x509.UnknownAuthorityError)) {
		return "set " + ca + " to the CA that signed the server's certificate"
	}
	if errors.As(err, new(tls.RecordHeaderError)) {
		return "the server does not speak TLS on this port; use the port that does"
	}
	// An alert has no type of its own.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		if text := alert.Err.Error(); strings.Contains(text, "certificate") || strings.Contains(text, "handshake failure") {
			return "set " + cert + " to a client certificate that the server trusts"
		}
	}
	return ""
}
