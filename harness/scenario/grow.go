package scenario

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/history"
	"loglane/harness/wait"
)

// Grow takes a cluster from one node to three, to five and back to three, while the named clients produce and consume
// on their defaults. They know only the founder's address, and it is one of the nodes that go.
func Grow(ctx context.Context, options cluster.Options, names []string, records int64, rate int) error {
	options.Nodes = 1
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		g := &growth{cluster: c, records: records, rate: rate}
		return g.under(ctx, names, func() error {
			if err := g.step(ctx, "from 1 node to 3", func() error { return c.Join(ctx, 2) }); err != nil {
				return err
			}
			if err := g.step(ctx, "from 3 nodes to 5", func() error { return c.Join(ctx, 2) }); err != nil {
				return err
			}
			if err := g.step(ctx, "without node 4", func() error { return c.Decommission(ctx, c.Node(4)) }); err != nil {
				return err
			}
			return g.step(ctx, "without node 1", func() error { return c.Decommission(ctx, c.Node(1)) })
		})
	})
}

type growth struct {
	cluster *cluster.Cluster
	records int64
	rate    int
	running []*paced
}

// under runs steps while each client has traffic on a new topic.
func (g *growth) under(ctx context.Context, names []string, steps func() error) error {
	if len(names) == 0 {
		return steps()
	}
	client := client{name: names[0], idempotent: names[0] != clients.Librdkafka}
	p, err := underTraffic(ctx, g.cluster, client, 1024, func(p *paced) error {
		g.running = append(g.running, p)
		if err := p.burst(ctx, g.records, func() error { return nil }); err != nil {
			return err
		}
		p.trickle.Store(int64(feedTick.Seconds() * float64(g.rate)))
		return g.under(ctx, names[1:], steps)
	})
	if err != nil {
		return err
	}
	return p.undisturbed()
}

// step changes the cluster, and waits until it is in balance and every group has committed what was sent until then.
func (g *growth) step(ctx context.Context, name string, change func() error) error {
	started, topics := time.Now(), []string{cluster.OffsetsTopic}
	for _, p := range g.running {
		topics = append(topics, p.topic)
	}
	if err := change(); err != nil {
		return err
	}
	var shares string
	err := wait.Until(ctx, "the partitions to spread", func(ctx context.Context) (err error) {
		shares, err = balanced(ctx, g.cluster, topics)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	log.Printf("ok: %s in %.1f s: %s", name, time.Since(started).Seconds(), shares)
	goals := make([]int64, len(g.running))
	for i, p := range g.running {
		goals[i] = p.sent.Load()
	}
	for i, p := range g.running {
		if err := wait.Count(ctx, "the commits of "+p.topic, p.committed.Load, goals[i]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// balanced fails unless nothing is moving, each topic has its replicas, and each node holds
// and leads about its share of the partitions.
func balanced(ctx context.Context, c *cluster.Cluster, topics []string) (string, error) {
	if moves, err := c.Moves(ctx, topics...); err != nil || moves > 0 {
		return "", errors.Join(fmt.Errorf("%d partitions are moving", moves), err)
	}
	replicas, leaders := make([]int, len(c.Nodes)), make([]int, len(c.Nodes))
	for _, topic := range topics {
		described, err := c.Partitions(ctx, topic)
		if err != nil {
			return "", err
		}
		for _, p := range described {
			if len(p.ISR) < len(p.Replicas) || p.Leader != p.Replicas[0] || len(p.Replicas) != c.Replicas() {
				return "", fmt.Errorf("%s/%d is on %v, with %v in sync under %d", topic, p.Partition, p.Replicas, p.ISR, p.Leader)
			}
			for _, id := range p.Replicas {
				at := slices.Index(c.Nodes, c.Node(id))
				if at < 0 {
					return "", fmt.Errorf("%s/%d is on node %d, which is gone", topic, p.Partition, id)
				}
				if replicas[at]++; id == p.Leader {
					leaders[at]++
				}
			}
		}
	}
	shares := fmt.Sprintf("%v hold %v replicas and lead %v", c.Nodes, replicas, leaders)
	for _, counts := range [][]int{replicas, leaders} {
		if 2*slices.Max(counts) > 3*slices.Min(counts) {
			return "", errors.New(shares)
		}
	}
	return shares, nil
}

// undisturbed fails for what a history may show after a crash, but not after planned changes. The clients must have ended.
func (p *paced) undisturbed() error {
	for _, w := range append(p.members, p.producer) {
		if len(w.notices) > 0 {
			return fmt.Errorf("%v saw the error %s", p.client, w.notices[0])
		}
	}
	if p.tolerated.Duplicates > 0 {
		return fmt.Errorf("%v: %d records are in the log twice", p.client, p.tolerated.Duplicates)
	}
	seen := map[history.Record]bool{}
	for _, record := range p.history.Consumed {
		// While the members were joining, they may have repeated each other.
		if seen[record] && p.fed[record.ID].After(p.steady) {
			return fmt.Errorf("%v: the group received %+v twice", p.client, record)
		}
		seen[record] = true
	}
	return nil
}
