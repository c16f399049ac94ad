package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/wait"
)

const partitionsPerTopic = 1000

// scale creates many partitions and then leaves the cluster alone. Kafka gets a tenth as many as Loglane.
func scale(ctx context.Context, t *trial, options cluster.Options) error {
	total := 100_000
	if options.System == cluster.Kafka {
		total /= 10
	}
	total = cmp.Or(t.Partitions, total)
	t.Record("partitions", float64(total))
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		start := time.Now()
		var topics []string
		for left := total; left > 0; left -= partitionsPerTopic {
			topics = append(topics, c.Name("scale"))
			if err := c.RequestTopic(ctx, topics[len(topics)-1], min(left, partitionsPerTopic)); err != nil {
				return err
			}
		}
		t.Record("until every topic is created, s", time.Since(start).Seconds())
		for _, topic := range topics {
			if err := c.AwaitTopic(ctx, topic); err != nil {
				return err
			}
		}
		t.Record("until every partition has answered, s", time.Since(start).Seconds())
		// The lead-in covers the checkpoint that follows the creation.
		if err := wait.Sleep(ctx, 3*t.Window); err != nil {
			return err
		}
		for range t.Windows {
			if err := t.idle(ctx, c); err != nil {
				return fmt.Errorf("while idle: %w", err)
			}
		}
		return nil
	})
}

// idle records the processor time and the memory of the node that takes the most in a window.
func (t *trial) idle(ctx context.Context, c *cluster.Cluster) (err error) {
	before, start := make([]time.Duration, len(c.Nodes)), time.Now()
	for i, node := range c.Nodes {
		if before[i], err = machine.ProcessTime(node.Pid()); err != nil {
			return err
		}
	}
	if err := wait.Sleep(ctx, t.Window); err != nil {
		return err
	}
	var mostTime time.Duration
	var mostMemory int64
	for i, node := range c.Nodes {
		spent, noTime := machine.ProcessTime(node.Pid())
		memory, noMemory := machine.Memory(node.Pid())
		mostTime, mostMemory, err = max(mostTime, spent-before[i]), max(mostMemory, memory), errors.Join(err, noTime, noMemory)
	}
	t.Record("idle CPU of a node, % of a core", 100*mostTime.Seconds()/time.Since(start).Seconds())
	t.Record("idle memory of a node, MB", float64(mostMemory)/1e6)
	return err
}
