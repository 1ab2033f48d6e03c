package main

import (
	"context"
	"fmt"
	"io"
	"net"
)

// relayCommand stands between clients and ClickHouse's native port. The embedded
// build aborts on a TCP reset, which is what a killed client sends, and on a greeting
// that it refuses. The relay turns every departure into an orderly close, and answers such greetings itself.
type relayCommand struct {
	Port       int    `required:""`
	ServerPort int    `required:""`
	HTTPURL    string `required:"" name:"http-url"`
}

func loopback(port int) *net.TCPAddr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port} }

func (c relayCommand) Run(ctx context.Context) error {
	listener, err := net.ListenTCP("tcp", loopback(c.Port))
	if err != nil {
		return fmt.Errorf("start the relay: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		client, err := listener.AcceptTCP()
		if ctx.Err() != nil {
			return nil // connections end with the process
		}
		if err != nil {
			return fmt.Errorf("accept a client: %w", err)
		}
		go c.serve(client)
	}
}

// serve ignores errors: each means that one side has gone, and the other learns
// of it from the close.
func (c relayCommand) serve(client *net.TCPConn) {
	greeting, err := c.admit(client)
	if err != nil {
		_ = client.Close()
		return
	}
	server, err := net.DialTCP("tcp", nil, loopback(c.ServerPort))
	if err != nil {
		_ = client.Close()
		return
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(server, io.MultiReader(greeting, client))
		_ = server.CloseWrite()
	}()
	_, _ = io.Copy(client, server)
	_ = client.Close()
	// Closing a socket that has unread data would send a reset.
	_, _ = io.Copy(io.Discard, server)
	<-sent
	_ = server.Close()
}
