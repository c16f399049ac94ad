package bench

import (
	"context"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/wait"
)

// footprint starts one empty node for each window. Kafka's formatting of its directory is not counted.
func footprint(ctx context.Context, t *trial, options cluster.Options) error {
	options.Nodes, options.Unstarted = 1, true
	for range t.Windows {
		err := cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
			node, start := c.Node(1), time.Now()
			if err := node.Launch(); err != nil {
				return err
			}
			acknowledged, err := firstRecord(ctx, c)
			if err != nil {
				return err
			}
			t.Record("start to first acknowledgement, ms", milliseconds(acknowledged.Sub(start)))
			if err := wait.Sleep(ctx, t.Window); err != nil {
				return err
			}
			memory, err := machine.Memory(node.Pid())
			t.Record("idle memory, MB", float64(memory)/1e6)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// firstRecord produces to a topic that does not exist yet, as soon as the node listens.
func firstRecord(ctx context.Context, c *cluster.Cluster) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	for {
		if connection, err := net.Dial("tcp", c.Node(1).Address); err == nil {
			connection.Close()
			break
		}
		if err := wait.Sleep(ctx, time.Millisecond); err != nil {
			return time.Time{}, err
		}
	}
	client, err := c.Client(append(cluster.Eager(10*time.Millisecond),
		kgo.AllowAutoTopicCreation(), kgo.UnknownTopicRetries(-1), kgo.ProducerLinger(0))...)
	if err != nil {
		return time.Time{}, err
	}
	defer client.Close()
	err = client.ProduceSync(ctx, &kgo.Record{Topic: "first", Value: []byte("first")}).FirstErr()
	return time.Now(), err
}
