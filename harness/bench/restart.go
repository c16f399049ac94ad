package bench

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/wait"
)

// Restart fills a cluster, and then times a node's way from kill -9, under load and with cold caches, back to serving.
func Restart(ctx context.Context, options cluster.Options, bytes int64, rounds int, limit time.Duration) error {
	w := standard.varied(Options{Partitions: 100})
	w.readers = 0
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		topic, err := c.CreateTopic(ctx, "stored", w.partitions)
		if err != nil {
			return err
		}
		var acked int64
		var times []time.Duration
		for round := range rounds {
			// Each kill falls at another distance from the last checkpoint.
			records := min(bytes, int64(100+30*round)*1e6) / int64(w.recordBytes)
			if round == 0 {
				records = bytes / int64(w.recordBytes)
			}
			var took time.Duration
			l, err := w.run(ctx, c, topic, func(l *load) (err error) {
				if err := wait.Count(ctx, "records written", l.acked.Load, records); err != nil {
					return err
				}
				took, err = restartOnce(ctx, l)
				return err
			})
			if err != nil {
				return err
			}
			acked, times = acked+l.acked.Load()+1, append(times, took)
		}
		if ends, err := c.EndOffsets(ctx, topic); err != nil || ends.Sum() != acked {
			return errors.Join(fmt.Errorf("%d records were acknowledged, and the log has %d", acked, ends.Sum()), err)
		}
		if slowest := slices.Max(times); slowest > limit {
			return fmt.Errorf("the slowest restart took %v, which is over %v", slowest, limit)
		}
		log.Printf("ok: every restart took under %v", limit)
		return nil
	})
}

// restartOnce returns the time from the launch until the node is ready, has taken a record and has served the oldest.
func restartOnce(ctx context.Context, l *load) (time.Duration, error) {
	c, node := l.cluster, l.cluster.Nodes[0]
	cluster.Kill(node)
	l.stopping.Store(true)
	files, stored, err := machine.Usage(node.DataDir)
	if err := errors.Join(err, machine.Evict(node.DataDir)); err != nil {
		return 0, err
	}
	start := time.Now()
	if err := cluster.Start(ctx, node); err != nil {
		return 0, err
	}
	ready := time.Since(start)
	client, err := c.Client(append(cluster.Eager(10*time.Millisecond), kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.topic: {0: kgo.NewOffset().At(0)}}))...)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: l.topic, Value: []byte("back")}).FirstErr(); err != nil {
		return 0, err
	}
	if fetches := client.PollRecords(ctx, 1); fetches.NumRecords() != 1 || fetches.Records()[0].Offset != 0 {
		return 0, errors.Join(errors.New("the oldest record is not served"), fetches.Err())
	}
	took := time.Since(start)
	log.Printf("%v, with %d MB in %d files: ready after %.0f ms, has written and read after %.0f ms", node, stored/1e6, files, milliseconds(ready), milliseconds(took))
	return took, nil
}
