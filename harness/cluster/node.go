package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/wait"
)

// Node is one broker. It keeps its ports and data across restarts.
type Node struct {
	ID int32
	// Address is that of the Kafka listener, and GRPC that of the other one.
	Address, GRPC string
	DataDir       string
	// Wrapper is put before the command at the next launch. It must leave the node as the harness's own child.
	Wrapper []string

	cluster    *Cluster
	peer, http string
	// client has this node as its only seed.
	client  *kgo.Client
	command []string
	ready   func(context.Context) error
	process *Process
}

func (c *Cluster) addNode() (node *Node, err error) {
	c.lastID++
	node = &Node{ID: c.lastID, cluster: c}
	node.DataDir = filepath.Join(c.Dir, node.String())
	for _, address := range []*string{&node.Address, &node.peer, &node.GRPC, &node.http} {
		if *address, err = FreeAddress(); err != nil {
			return nil, err
		}
	}
	// The client ends with the run's context.
	if node.client, err = c.clientOf([]string{node.Address}, Eager(adminRetry)...); err != nil {
		return nil, err
	}
	c.Nodes = append(c.Nodes, node)
	return node, nil
}

// Rack names the node's rack in a cluster that has them, as librdkafka's tests expect it.
func (n *Node) Rack() string { return fmt.Sprint("RACK", n.ID) }

func (n *Node) settings() []string {
	if n.cluster.options.Racks {
		return n.cluster.options.With("broker.rack=" + n.Rack()).Settings
	}
	return n.cluster.options.Settings
}

func (n *Node) String() string { return fmt.Sprintf("node-%d", n.ID) }

// HTTP returns the address of a Loglane node's HTTP port.
func (n *Node) HTTP() string { return n.http }

// Pid returns the id of the node's latest process.
func (n *Node) Pid() int { return n.process.Pid() }

// Running reports whether the node has a process.
func (n *Node) Running() bool { return n.process != nil && !n.process.ending.Load() }

// Pause stops the node's process for a while.
func (n *Node) Pause(ctx context.Context, duration time.Duration) error {
	process := n.process.cmd.Process
	return errors.Join(process.Signal(syscall.SIGSTOP), wait.Sleep(ctx, duration), process.Signal(syscall.SIGCONT))
}

// Launch starts the node's process and does not wait for it to serve.
func (n *Node) Launch() error {
	command := slices.Concat(n.Wrapper, n.command)
	process, err := n.cluster.Spawn(n.String(), exec.Command(command[0], command[1:]...))
	if err == nil {
		n.process = process
	}
	return err
}

// Terminate sends SIGTERM and waits for an orderly exit.
func (n *Node) Terminate(ctx context.Context) error {
	err := n.process.End(ctx, func() error { return n.process.cmd.Process.Signal(syscall.SIGTERM) })
	// A JVM that has run its shutdown hooks still reports the signal in its status.
	var exit *exec.ExitError
	if n.cluster.System == Kafka && errors.As(err, &exit) && exit.ExitCode() == 128+int(syscall.SIGTERM) {
		return nil
	}
	return err
}

// Start launches nodes together and waits until each is ready.
func Start(ctx context.Context, nodes ...*Node) error {
	for _, node := range nodes {
		if err := node.Launch(); err != nil {
			return err
		}
	}
	for _, node := range nodes {
		if err := wait.Until(ctx, node.String()+" to be ready", node.ready); err != nil {
			return err
		}
	}
	return nil
}

// Kill sends SIGKILL to nodes at the same moment and waits until they are gone.
func Kill(nodes ...*Node) {
	launched := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.process == nil })
	for _, node := range launched {
		node.process.sendKill()
	}
	for _, node := range launched {
		<-node.process.exited
	}
}

// Restart stops all nodes in the orderly way, starts them again, and waits for the topics to settle.
func (c *Cluster) Restart(ctx context.Context, topics ...string) error {
	errs := make([]error, len(c.Nodes))
	var stopping sync.WaitGroup
	for i, node := range c.Nodes {
		stopping.Go(func() { errs[i] = node.Terminate(ctx) })
	}
	stopping.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := Start(ctx, c.Nodes...); err != nil {
		return err
	}
	return c.Settle(ctx, topics...)
}

// Log returns what the node has logged, across restarts.
func (n *Node) Log() (string, error) {
	text, err := os.ReadFile(n.cluster.logFile(n.String()))
	return string(text), err
}
