package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"loglane/harness/wait"
)

func (c *Cluster) configureFounders() (err error) {
	if c.options.Binary, err = exec.LookPath(c.options.Binary); err != nil {
		return fmt.Errorf("%w: build it with `cargo build --release`, or name another with --binary", err)
	}
	peers := c.list(func(n *Node) string { return fmt.Sprintf("%d=%s", n.ID, n.peer) })
	for _, node := range c.Nodes {
		node.configure("--peers", peers)
	}
	return nil
}

func (n *Node) configure(membership ...string) {
	n.command = append([]string{
		n.cluster.options.Binary, "serve", "--node-id", fmt.Sprint(n.ID), "--data-dir", n.DataDir,
		"--kafka-listen", n.Address, "--grpc-listen", n.GRPC, "--peer-listen", n.peer, "--http-listen", n.http,
	}, membership...)
	if n.cluster.options.TLS {
		n.command = append(n.command, n.cluster.loglaneTLSFlags()...)
	}
	for _, setting := range n.settings() {
		n.command = append(n.command, "--set", setting)
	}
	n.ready = func(ctx context.Context) error {
		_, err := n.get(ctx, "/readyz")
		return err
	}
}

// Join starts new Loglane nodes together, which join through the newest of the others.
func (c *Cluster) Join(ctx context.Context, count int) error {
	old := len(c.Nodes)
	for range count {
		node, err := c.addNode()
		if err != nil {
			return err
		}
		node.configure("--join", c.Nodes[old-1].peer)
	}
	return Start(ctx, c.Nodes[old:]...)
}

// Decommission drains a Loglane node with the command line, and then kills it.
func (c *Cluster) Decommission(ctx context.Context, node *Node) error {
	// A node that has been removed may exit by itself.
	node.process.ending.Store(true)
	defer Kill(node)
	c.Nodes = slices.DeleteFunc(c.Nodes, func(other *Node) bool { return other == node })
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	if output, err := c.Command(ctx, "cluster", "decommission", fmt.Sprint(node.ID)).CombinedOutput(); err != nil {
		return fmt.Errorf("decommission %v: %w\n%s", node, err, output)
	}
	return nil
}

// Command returns one of Loglane's client commands, aimed at the first node.
func (c *Cluster) Command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, c.options.Binary, append(args, "--server", c.Nodes[0].GRPC)...)
}

// Metrics returns the samples on a Loglane node's /metrics page, by name with labels.
func (n *Node) Metrics(ctx context.Context) (map[string]float64, error) {
	page, err := n.get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	samples := map[string]float64{}
	for line := range strings.Lines(page) {
		space := strings.LastIndexByte(line, ' ')
		if space < 0 || line[0] == '#' {
			continue
		}
		if samples[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64); err != nil {
			return nil, fmt.Errorf("/metrics of %v: %w", n, err)
		}
	}
	return samples, nil
}

func (n *Node) get(ctx context.Context, path string) (string, error) {
	scheme := "http://"
	if n.cluster.options.TLS {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+n.http+path, nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := (&http.Transport{TLSClientConfig: n.cluster.tls}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %q", path, response.Status, body)
	}
	return string(body), err
}
