package bench

import (
	"context"
	"errors"

	"loglane/harness/cluster"
	"loglane/harness/report"
	"loglane/harness/wait"
)

var (
	wide     = workload{recordBytes: 100, keyed: true, partitions: 1000, producers: 50, inFlight: 1000}
	small    = workload{recordBytes: 100, partitions: 12, producers: 64, inFlight: 1, noLinger: true}
	standard = workload{recordBytes: 1024, batchBytes: 16 << 10, partitions: 12, producers: 4, inFlight: 2000, readers: 1}
	bulk     = workload{recordBytes: 1024, batchBytes: 1_000_000, partitions: 12, producers: 2, inFlight: 32_000, inBytes: true}
)

// throughput measures how fast the workload goes.
func (w workload) throughput(ctx context.Context, t *trial) error {
	w = w.varied(t.Options)
	return w.measure(ctx, t, func(boundaries []reading) {
		for _, window := range between(boundaries) {
			bytesPerSecond := window.rate() * float64(w.recordBytes)
			if w.inBytes {
				t.Record("MB/s", bytesPerSecond/1e6)
				t.recordCPU(window, "s/GB", 1e9/float64(w.recordBytes))
			} else {
				t.Record("records/s", window.rate())
				t.recordCPU(window, "µs/record", 1e6)
			}
			if w.batchBytes > 0 && w.codec == "none" && w.trouble == nil {
				t.Record(report.DiskShare, 100*bytesPerSecond*float64(t.cluster.Replicas())/t.diskRate)
			}
		}
	})
}

// overTLS measures the standard workload with every connection encrypted, also those between the nodes.
func overTLS(ctx context.Context, t *trial, options cluster.Options) error {
	options.TLS = true
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		t.cluster = c
		return standard.throughput(ctx, t)
	})
}

// measure runs the workload until Kafka is warm, has the last windows recorded and reads the topic back.
// To bound its use of the disk, it starts again on a new topic whenever warm-up has filled one.
func (w workload) measure(ctx context.Context, t *trial, record func(boundaries []reading)) error {
	warmUp := t.newWarmUp()
	for {
		if err := w.measureOnNewTopic(ctx, t, warmUp, record); !errors.Is(err, errTopicFull) {
			return err
		}
		for _, node := range t.cluster.Nodes {
			if !node.Running() {
				if err := cluster.Start(ctx, node); err != nil {
					return err
				}
			}
		}
		if err := t.clear(ctx); err != nil {
			return err
		}
	}
}

func (w workload) measureOnNewTopic(ctx context.Context, t *trial, warmUp *warmUp, record func([]reading)) error {
	topic, end, err := w.prepare(ctx, t.cluster)
	if err != nil {
		return err
	}
	defer end()
	var boundaries []reading
	l, err := w.run(ctx, t.cluster, topic, func(l *load) error {
		if w.pinned {
			if err := wait.Count(ctx, "producers under way", l.underWay.Load, int64(w.producers)); err != nil {
				return err
			}
		}
		return t.guard(ctx, topic, func() (err error) {
			boundaries, err = t.windows(ctx, warmUp, l.progress, w.recordBytes)
			return err
		})
	})
	if err != nil {
		return err
	}
	record(boundaries)
	if err = l.readBack(ctx); w.compacted {
		t.Record("records that compaction has left, %", 100*float64(l.kept)/float64(l.acked.Load()))
	}
	return err
}

// prepare makes the workload's topic, and starts its trouble, which lasts until end is called.
func (w workload) prepare(ctx context.Context, c *cluster.Cluster) (topic string, end func(), err error) {
	if w.readers > 0 {
		// The offsets topic needs every node to be made.
		if _, err := c.Coordinator(ctx, "any"); err != nil {
			return "", nil, err
		}
	}
	if w.trouble == nil {
		var configs []string
		if w.compacted {
			// With this lag Kafka closes its segments, and Loglane makes its checkpoints, in time for each pass.
			configs = []string{"cleanup.policy=compact", "max.compaction.lag.ms=900"}
		}
		topic, err = c.CreateTopic(ctx, "bench", w.partitions, configs...)
		return topic, func() {}, err
	}
	follower := c.Nodes[len(c.Nodes)-1]
	if topic, err = c.CreateTopicFollowedBy(ctx, follower, "bench", w.partitions); err == nil {
		end, err = w.trouble(ctx, c, follower)
	}
	return topic, end, err
}
