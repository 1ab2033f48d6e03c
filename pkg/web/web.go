// Package web owns the HTTP port: listening on it, and who may use what.
package web

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"treeline/pkg/config"
	"treeline/pkg/service"
)

// Serve answers on the configured address until ctx ends. With patience it waits for
// an address that is taken: services on one machine may share a configuration.
func Serve(ctx context.Context, log *slog.Logger, c config.HTTP, handler http.Handler, patience bool) error {
	if slices.Contains(c.Tokens, "") { // it would admit a request that has none
		return config.Invalid(errors.New("an entry of http.tokens is empty; set its variable, or create its file"))
	}
	secure, err := c.TLS.Load("http.tls")
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil && !patience {
		return fmt.Errorf("%w; give this process its own http.listen, or pass --listen", err)
	} else if err != nil {
		log.Warn("running without HTTP until the address is free; or give this process its own http.listen, or pass --listen", "error", err)
	}
	for ; err != nil; listener, err = net.Listen("tcp", c.Listen) {
		if service.Sleep(ctx, time.Second) != nil {
			return nil
		}
	}
	log.Info("serving HTTP", "address", listener.Addr().String(), "tls", secure != nil)

	server := &http.Server{
		Handler: guard(c, handler), TLSConfig: secure, Protocols: new(http.Protocols), ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true) // gRPC
	ended := make(chan error, 1)
	go func() {
		if secure == nil {
			ended <- server.Serve(listener)
			return
		}
		secure.ClientAuth = tls.VerifyClientCertIfGiven // probes have none; guard asks for it
		if secure.ClientCAs == nil {
			secure.ClientAuth = tls.NoClientCert
		}
		ended <- server.ServeTLS(listener, "", "")
	}()
	select {
	case err := <-ended:
		return fmt.Errorf("serve HTTP on %s: %w", c.Listen, err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends whatever has not finished
	_ = server.Close()
	if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP on %s: %w", c.Listen, err)
	}
	return nil
}

// Loopback reports whether an address or a Host header, with or without a port, names this machine alone.
func Loopback(address string) bool {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	ip, _ := netip.ParseAddr(strings.Trim(address, "[]"))
	return strings.EqualFold(address, "localhost") || ip.IsLoopback()
}

var public = []string{"/healthz", "/readyz", "/metrics"}

func guard(c config.HTTP, next http.Handler) http.Handler {
	tokens := map[[sha256.Size]byte]bool{} // by hash, so that the time of a lookup tells nothing
	for _, token := range c.Tokens {
		tokens[sha256.Sum256([]byte(token))] = true
	}
	refusal := func(r *http.Request) string {
		switch {
		case slices.Contains(public, r.URL.Path):
		case c.TLS != nil && c.TLS.CA != "" && len(r.TLS.VerifiedChains) == 0:
			return "this needs a client certificate from the CA in http.tls.ca"
		case len(tokens) > 0:
			if !tokens[sha256.Sum256([]byte(token(r)))] {
				return "this needs one of http.tokens; send it as a bearer token, or as the password of any user"
			}
		// A web page can have its own name resolve to 127.0.0.1, but the Host header gives it away.
		case !Loopback(c.Listen) || !Loopback(r.Host):
			return "without http.tokens in the configuration, this is served only on loopback and under the name localhost"
		}
		return ""
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		why := refusal(r)
		if why == "" {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Add("WWW-Authenticate", `Basic realm="Treeline"`)
		w.Header().Add("WWW-Authenticate", "Bearer")
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = fmt.Fprintf(w, `{"code":"unauthenticated","message":%q}`, why)
	})
}

// token also takes a password, which is all that browsers and Avro clients can send.
func token(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}
