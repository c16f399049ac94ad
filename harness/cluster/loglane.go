package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
)

func configureLoglane(c *Cluster, options Options) error {
	binary, err := exec.LookPath(options.Binary)
	if err != nil {
		return fmt.Errorf("%w: build it with `cargo build --release`, or name another with --binary", err)
	}
	peers := c.list(func(n *Node) string { return fmt.Sprintf("%d=%s", n.ID, n.peer) })
	for _, node := range c.Nodes {
		node.command = []string{
			binary, "serve", "--node-id", fmt.Sprint(node.ID), "--data-dir", node.DataDir,
			"--kafka-listen", node.Address, "--grpc-listen", node.grpc,
			"--peer-listen", node.peer, "--http-listen", node.http, "--peers", peers,
		}
		for _, setting := range options.Settings {
			node.command = append(node.command, "--set", setting)
		}
		node.ready = func(ctx context.Context) error {
			_, err := node.get(ctx, "/readyz")
			return err
		}
	}
	return nil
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
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.http+path, nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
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
