// Package cluster runs Loglane or Apache Kafka as processes on free loopback ports, and always cleans up after them.
package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// System names a broker implementation.
type System string

// The systems that the harness can start.
const (
	Loglane System = "loglane"
	Kafka   System = "kafka"
)

// Options describe a cluster.
type Options struct {
	System System
	Nodes  int
	// Binary is the loglane executable.
	Binary string
	// Dir is the parent of the cluster's own directory; empty means ~/.cache/loglane/runs.
	Dir string
	// Settings are broker settings as name=value.
	Settings []string
	// Racks gives each node a rack of its own.
	Racks bool
	// TLS encrypts what clients and nodes send to a node. Of the clients, only those of Cluster.Client know of it.
	TLS bool
	// LightJVM gives Kafka a small heap and only the quick compiler, for runs that do not measure it.
	LightJVM bool
	// Unstarted leaves starting the nodes to the caller.
	Unstarted bool
}

// With returns the options with more settings. Those already there win, as they came from the command line.
func (o Options) With(settings ...string) Options {
	var merged []string
	for _, setting := range settings {
		name, _, _ := strings.Cut(setting, "=")
		if !strings.Contains("\n"+strings.Join(o.Settings, "\n"), "\n"+name+"=") {
			merged = append(merged, setting)
		}
	}
	o.Settings = append(merged, o.Settings...)
	return o
}

// Cluster is a set of nodes with ids from 1. Nothing that reads Nodes may run beside Join or Decommission.
type Cluster struct {
	System System
	Nodes  []*Node
	// Dir holds the nodes' data and logs, and anything else that should go when the cluster does.
	Dir string

	options Options
	admin   *kgo.Client
	fail    context.CancelCauseFunc
	// bound ends every client with the run, so that none goes on retrying after a failure.
	bound  kgo.Opt
	names  atomic.Int64
	lastID int32
	proxy  proxy
	// tls is nil in a cluster without it.
	tls *tls.Config
}

// Run starts a cluster, calls use, and removes the cluster. A node that ends unasked cancels use's context and
// fails the run. After a failure the logs are kept.
func Run(ctx context.Context, options Options, use func(context.Context, *Cluster) error) error {
	dir, err := MakeRunDir(options.Dir)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	c := &Cluster{System: options.System, Dir: dir, options: options, fail: fail, bound: kgo.WithContext(running)}
	err = c.run(running, options, use)
	if ctx.Err() != nil {
		return err
	}
	if cause := context.Cause(running); cause != nil {
		err = cause
	}
	if err != nil {
		c.keepLogs()
	}
	return err
}

func (c *Cluster) run(ctx context.Context, options Options, use func(context.Context, *Cluster) error) (err error) {
	if options.TLS {
		if c.tls, err = c.makeCertificates(ctx); err != nil {
			return err
		}
	}
	for range options.Nodes {
		if _, err := c.addNode(); err != nil {
			return err
		}
	}
	switch options.System {
	case Loglane:
		err = c.configureFounders()
	case Kafka:
		err = configureKafka(ctx, c)
	default:
		err = fmt.Errorf("unknown system %q: use loglane or kafka", options.System)
	}
	if err != nil {
		return err
	}
	if c.admin, err = c.Client(Eager(adminRetry)...); err != nil {
		return err
	}
	defer c.admin.Close()
	defer func() { Kill(c.Nodes...) }()
	defer c.proxy.stop()
	if !options.Unstarted {
		if err := Start(ctx, c.Nodes...); err != nil {
			return err
		}
	}
	return use(ctx, c)
}

// Node returns the node with a broker id, or nil.
func (c *Cluster) Node(id int32) *Node {
	for _, node := range c.Nodes {
		if node.ID == id {
			return node
		}
	}
	return nil
}

// Running returns the nodes that have a process.
func (c *Cluster) Running() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.Running() })
}

// Replicas is the replication factor of a new topic.
func (c *Cluster) Replicas() int { return min(3, len(c.Nodes)) }

// Bootstrap returns the Kafka addresses of all nodes, separated by commas.
func (c *Cluster) Bootstrap() string {
	return c.list(func(n *Node) string { return n.Address })
}

// Pids returns the process ids of all nodes, separated by commas as perf takes them.
func (c *Cluster) Pids() string {
	return c.list(func(n *Node) string { return fmt.Sprint(n.Pid()) })
}

func (c *Cluster) list(describe func(*Node) string) string {
	var items []string
	for _, node := range c.Nodes {
		items = append(items, describe(node))
	}
	return strings.Join(items, ",")
}

// Name returns a topic or group name that this cluster has not seen.
func (c *Cluster) Name(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, c.names.Add(1))
}

// Client returns a new franz-go client of the cluster.
func (c *Cluster) Client(options ...kgo.Opt) (*kgo.Client, error) {
	return c.clientOf(strings.Split(c.Bootstrap(), ","), options...)
}

func (c *Cluster) clientOf(seeds []string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(seeds...), c.bound, kgo.DialTLSConfig(c.tls)}, options...)...)
}

// keepLogs moves the logs out of the cluster's directory and shows how each ends.
func (c *Cluster) keepLogs() {
	logs, _ := filepath.Glob(c.logFile("*"))
	if len(logs) == 0 {
		return
	}
	kept, err := os.MkdirTemp(filepath.Dir(c.Dir), "failed-")
	for _, file := range logs {
		if text, _ := os.ReadFile(file); len(text) > 0 {
			lines := strings.Split(strings.TrimSpace(string(text)), "\n")
			log.Printf("%s ends:\n\t%s", filepath.Base(file), strings.Join(lines[max(0, len(lines)-8):], "\n\t"))
		}
		if err == nil {
			err = os.Rename(file, filepath.Join(kept, filepath.Base(file)))
		}
	}
	if err != nil {
		log.Printf("cannot keep the logs: %v", err)
		return
	}
	log.Printf("logs kept in %s", kept)
}

// Fail ends the run with an error, from any goroutine. The first error wins.
func (c *Cluster) Fail(err error) { c.fail(err) }
