package bench

import (
	"context"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

var (
	wide     = workload{recordBytes: 100, keyed: true, partitions: 1000, producers: 50, inFlight: 1000}
	small    = workload{recordBytes: 100, partitions: 12, producers: 64, inFlight: 1, noLinger: true}
	standard = workload{recordBytes: 1024, batchBytes: 16 << 10, partitions: 12, producers: 4, inFlight: 2000, readAlong: true}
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
			if w.batchBytes > 0 && w.codec == "none" {
				t.Record("share of the disk's rate, %", 100*bytesPerSecond*float64(t.cluster.Replicas())/t.diskRate)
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

// measure warms the cluster, runs the workload through its windows, has them recorded and reads the topic back.
// To bound its use of the disk, it moves to a new topic whenever warm-up has written two windows' worth of bytes.
func (w workload) measure(ctx context.Context, t *trial, record func(boundaries []reading)) error {
	warmUp := t.newWarmUp()
	for measured := false; !measured; {
		topic, err := t.cluster.CreateTopic(ctx, "bench", w.partitions)
		if err != nil {
			return err
		}
		var boundaries []reading
		l, err := w.run(ctx, t.cluster, topic, func(l *load) error {
			err := warmUp.repeat(func() (bool, error) {
				err := wait.Sleep(ctx, warmStep)
				return l.acked.Load()*int64(w.recordBytes) < 2*t.WindowBytes, err
			})
			if measured = warmUp.over; err != nil || !measured {
				return err
			}
			return t.guard(ctx, topic, func() (err error) {
				boundaries, err = t.windows(ctx, l.progress, w.recordBytes)
				return err
			})
		})
		if err == nil && measured {
			record(boundaries)
			err = l.readBack(ctx)
		}
		if err == nil {
			err = t.discard(ctx, topic)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
