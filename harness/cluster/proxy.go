package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"loglane/harness/wait"
)

// proxyConfig balances each call, not each connection, over the nodes that are ready.
const proxyConfig = `global
    maxconn 200
    stats socket %s level admin
defaults
    mode http
    timeout connect 5s
    timeout client 1m
    timeout server 1m
    option redispatch 1
listen nodes
    bind %s proto h2
    balance roundrobin
    option httpchk GET /readyz
    timeout check 5s
    default-server check inter 200ms rise 1 fall 2
`

// proxy is HAProxy in front of the gRPC listeners.
type proxy struct {
	mu      sync.Mutex
	address string
	process *Process
}

// ProxyAddress returns the one address of a round-robin proxy for the nodes' gRPC listeners. The first call starts it.
func (c *Cluster) ProxyAddress(ctx context.Context) (address string, err error) {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	if c.proxy.process == nil {
		if c.proxy.address, err = FreeAddress(); err == nil {
			err = c.startProxy(ctx)
		}
	}
	return c.proxy.address, err
}

func (c *Cluster) startProxy(ctx context.Context) (err error) {
	config := fmt.Sprintf(proxyConfig, c.proxySocket(), c.proxy.address)
	for _, node := range c.Nodes {
		_, port, _ := strings.Cut(node.http, ":")
		config += fmt.Sprintf("    server %v %s proto h2 port %s check-proto h1\n", node, node.GRPC, port)
	}
	file := filepath.Join(c.Dir, "haproxy.cfg")
	if err := os.WriteFile(file, []byte(config), 0o644); err != nil {
		return err
	}
	program, err := exec.LookPath("haproxy")
	if err != nil {
		// Debian leaves this directory off an ordinary user's path.
		program = "/usr/sbin/haproxy"
	}
	if c.proxy.process, err = c.Spawn("haproxy", exec.Command(program, "-db", "-f", file)); err != nil {
		return err
	}
	return wait.Until(ctx, "the proxy", func(ctx context.Context) error { return c.orderProxy(ctx, "set maxconn global 200") })
}

// CutStreams has the proxy abort every call. The clients' connections stay.
func (c *Cluster) CutStreams(ctx context.Context) error {
	var orders []string
	for _, node := range c.Nodes {
		orders = append(orders, fmt.Sprint("shutdown sessions server nodes/", node))
	}
	return c.orderProxy(ctx, strings.Join(orders, ";"))
}

// RestartProxy sends the proxy SIGKILL, which breaks the connections on both its sides, and starts it again.
func (c *Cluster) RestartProxy(ctx context.Context) error {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	c.proxy.stop()
	return c.startProxy(ctx)
}

func (c *Cluster) proxySocket() string { return filepath.Join(c.Dir, "haproxy.sock") }

// orderProxy sends commands that have no answer when they succeed.
func (c *Cluster) orderProxy(ctx context.Context, line string) error {
	connection, err := new(net.Dialer).DialContext(ctx, "unix", c.proxySocket())
	if err != nil {
		return err
	}
	defer connection.Close()
	if _, err := fmt.Fprintln(connection, line); err != nil {
		return err
	}
	answer, err := io.ReadAll(connection)
	if complaint := strings.TrimSpace(string(answer)); complaint != "" {
		return fmt.Errorf("HAProxy answered %q with %q", line, complaint)
	}
	return err
}

func (p *proxy) stop() {
	if p.process != nil {
		p.process.Kill()
	}
}
