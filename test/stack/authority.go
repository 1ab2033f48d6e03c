package stack

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"treeline/pkg/config"
)

// Authority is a private CA.
type Authority struct {
	// File holds its certificate.
	File string

	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority makes a CA that keeps its files in dir.
func NewAuthority(dir, name string) (_ *Authority, err error) {
	a := &Authority{File: filepath.Join(dir, name+".pem"), cert: certificate(name)}
	a.cert.IsCA, a.cert.BasicConstraintsValid, a.cert.KeyUsage = true, true, x509.KeyUsageCertSign
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	return a, a.sign(a.cert, a.key, a.File)
}

// Issue writes a certificate and its key, fit for a client with that name and for a server on 127.0.0.1.
func (a *Authority) Issue(name string) (config.TLS, error) {
	stem := a.File + "-" + name
	files := config.TLS{CA: a.File, Cert: stem + ".crt", Key: stem + ".key"}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return files, err
	}
	cert := certificate(name)
	cert.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return files, errors.Join(err, a.sign(cert, key, files.Cert), writePEM(files.Key, "PRIVATE KEY", der))
}

func certificate(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 1, 0)}
}

func (a *Authority) sign(cert *x509.Certificate, key *ecdsa.PrivateKey, path string) error {
	der, err := x509.CreateCertificate(rand.Reader, cert, a.cert, key.Public(), a.key)
	if err != nil {
		return err
	}
	return writePEM(path, "CERTIFICATE", der)
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}
