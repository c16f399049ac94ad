package groups

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

// hosts are the processes that hold members. They all write their events to one pipe.
type hosts struct {
	cluster *cluster.Cluster
	events  *os.File
	// groups finds a member's *group by the member's id.
	groups sync.Map

	mu     sync.Mutex
	shared map[string]*host
	all    []*host
}

type host struct {
	*cluster.Process
	orders io.Writer
}

func newHosts(c *cluster.Cluster) (*hosts, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	h := &hosts{cluster: c, events: writer, shared: map[string]*host{}}
	go func() {
		defer reader.Close()
		for lines := bufio.NewScanner(reader); lines.Scan(); {
			id, _, _ := strings.Cut(lines.Text(), " ")
			if g, known := h.groups.Load(id); known {
				g.(*group).observe(lines.Text())
			} else {
				c.Fail(fmt.Errorf("an event of no member: %q", lines.Text()))
			}
		}
	}()
	return h, nil
}

// get returns the client's shared host, or a new one for a member that is to be killed.
func (h *hosts) get(ctx context.Context, client string, private bool) (*host, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if shared := h.shared[client]; shared != nil && !private {
		return shared, nil
	}
	command, err := clients.HostCommand(ctx, client)
	if err != nil {
		return nil, err
	}
	address, err := clients.Address(ctx, h.cluster, client)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(command[0], append(command[1:], address)...)
	cmd.Stdout = h.events
	started := &host{}
	if started.orders, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if started.Process, err = h.cluster.Spawn(client, cmd); err != nil {
		return nil, err
	}
	if h.all = append(h.all, started); !private {
		h.shared[client] = started
	}
	return started, nil
}

func (h *hosts) close() {
	for _, host := range h.all {
		host.Kill()
	}
	h.events.Close()
}
