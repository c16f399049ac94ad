package bench

import (
	"context"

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

// measure warms the cluster, runs the workload through its windows, reads it back and has the windows recorded.
func (w workload) measure(ctx context.Context, t *trial, record func(boundaries []reading)) error {
	topic, err := w.warm(ctx, t)
	if err != nil {
		return err
	}
	err = t.guard(ctx, topic, func() error {
		var boundaries []reading
		l, err := w.run(ctx, t.cluster, topic, func(l *load) (err error) {
			boundaries, err = t.windows(ctx, l.progress, w.recordBytes)
			return err
		})
		if err != nil {
			return err
		}
		record(boundaries)
		return l.readBack(ctx)
	})
	if err != nil {
		return err
	}
	return t.discard(ctx, topic)
}

// warm runs the workload until Kafka is warm, and returns an empty topic for it. To bound its use of the disk it
// replaces its topic after three windows' worth of bytes.
func (w workload) warm(ctx context.Context, t *trial) (string, error) {
	for warmUp := t.newWarmUp(); ; {
		topic, err := t.cluster.CreateTopic(ctx, "bench", w.partitions)
		if err != nil || warmUp.over {
			return topic, err
		}
		_, err = w.run(ctx, t.cluster, topic, func(l *load) error {
			return warmUp.repeat(func() (bool, error) {
				err := wait.Sleep(ctx, warmStep)
				return l.acked.Load()*int64(w.recordBytes) < 3*t.WindowBytes, err
			})
		})
		if err == nil {
			err = t.discard(ctx, topic)
		}
		if err != nil {
			return "", err
		}
	}
}
