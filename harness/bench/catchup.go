package bench

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/report"
	"loglane/harness/wait"
)

// The bytes of values in each backlog. The wide one is what Kafka writes in about a minute.
const bulkBacklogBytes, wideBacklogBytes = 2e9, 150e6

// backlog is a topic that a workload has filled.
type backlog struct {
	*trial
	topic       string
	recordBytes int
	ends        cluster.Offsets
}

func catchUpBulk(ctx context.Context, t *trial) error {
	return catchUp(ctx, t, bulk, bulkBacklogBytes, false)
}

func catchUpWide(ctx context.Context, t *trial) error {
	return catchUp(ctx, t, wide, wideBacklogBytes, true)
}

// catchUp measures reading a workload's backlog with cold caches, and if asked one partition of it alone.
func catchUp(ctx context.Context, t *trial, w workload, bytes float64, alsoOnePartition bool) error {
	b, err := writeBacklog(ctx, t, w.varied(t.Options), bytes*t.Backlog)
	if err != nil {
		return err
	}
	_, err = untilWarm(t.newWarmUp(), 0, func() (reading, error) { return b.read(ctx, b.ends) })
	if err != nil {
		return err
	}
	for range t.Windows {
		window, err := b.readCold(ctx, b.ends)
		if err != nil {
			return err
		}
		t.Record("MB/s", window.rate()/1e6)
		t.recordCPU(window, "s/GB", 1e9)
	}
	for i := 0; alsoOnePartition && i < t.Windows; i++ {
		partition := int32(i % len(b.ends))
		window, err := b.readCold(ctx, cluster.Offsets{partition: b.ends[partition]})
		if err != nil {
			return err
		}
		t.Record("one partition alone, ms", milliseconds(window.elapsed))
	}
	return nil
}

// liveRate is that of the traffic beside a cold reader, in records a second.
const liveRate = 2000

// coldReader measures a read of half the bulk backlog with cold caches, and the latency of live traffic meanwhile.
func coldReader(ctx context.Context, t *trial) error {
	b, err := writeBacklog(ctx, t, bulk.varied(t.Options), bulkBacklogBytes/2*t.Backlog)
	if err != nil {
		return err
	}
	return t.sample(func(result *report.Result) error {
		if err := b.chill(ctx); err != nil {
			return err
		}
		var live arrivals
		w := paced(liveRate, &live).varied(t.Options)
		topic, _, err := w.prepare(ctx, t.cluster)
		if err != nil {
			return err
		}
		var from, to time.Duration
		l, err := w.run(ctx, t.cluster, topic, func(l *load) error {
			if err := wait.Count(ctx, "live records", l.progress, liveRate/4); err != nil {
				return err
			}
			return t.guard(ctx, b.topic, func() error {
				from = time.Since(epoch)
				window, err := b.read(ctx, b.ends)
				to = time.Since(epoch)
				result.Record("MB/s", window.rate()/1e6)
				return err
			})
		})
		if err != nil {
			return err
		}
		p50, p99 := live.percentiles(from, to)
		result.Record("live p99, ms", p99)
		result.Record("live p50, ms", p50)
		return l.readBack(ctx)
	})
}

func writeBacklog(ctx context.Context, t *trial, w workload, bytes float64) (b *backlog, err error) {
	b = &backlog{trial: t, recordBytes: w.recordBytes}
	if b.topic, err = t.cluster.CreateTopic(ctx, "bench", w.partitions); err != nil {
		return nil, err
	}
	w.total = max(1, int64(bytes)/int64(w.recordBytes))
	log.Printf("  writing %d records", w.total)
	_, err = w.run(ctx, t.cluster, b.topic, func(l *load) error { return wait.Count(ctx, "the backlog", l.progress, w.total) })
	if err != nil {
		return nil, err
	}
	if b.ends, err = t.cluster.EndOffsets(ctx, b.topic); err == nil && b.ends.Sum() != w.total {
		err = fmt.Errorf("%d records were acknowledged, and the log has %d offsets", w.total, b.ends.Sum())
	}
	return b, err
}

// read times a new client from its start to the last record of some partitions. The unit of work is a byte.
func (b *backlog) read(ctx context.Context, ends cluster.Offsets) (reading, error) {
	start, noStart := read(0)
	end, noEnd := start, error(nil)
	left := ends.Sum()
	count, err := b.cluster.Read(ctx, b.topic, ends, func(*kgo.Record) {
		if left--; left == 0 {
			end, noEnd = read(ends.Sum() * int64(b.recordBytes))
		}
	})
	if err == nil && left != 0 {
		err = fmt.Errorf("read %d records of %d", count, ends.Sum())
	}
	return end.since(start), errors.Join(err, noStart, noEnd)
}

func (b *backlog) readCold(ctx context.Context, ends cluster.Offsets) (window reading, err error) {
	if err := b.chill(ctx); err != nil {
		return window, err
	}
	err = b.guard(ctx, b.topic, func() (err error) {
		window, err = b.read(ctx, ends)
		return err
	})
	return window, err
}

// chill empties the caches. Loglane has its own, so it is restarted. Kafka keeps records only in the page cache,
// and a restart would undo its warm-up.
func (b *backlog) chill(ctx context.Context) error {
	if b.cluster.System == cluster.Loglane {
		if err := b.cluster.Restart(ctx, b.topic); err != nil {
			return err
		}
		log.Printf("  node pids %s", b.cluster.Pids())
	}
	return machine.Evict(b.cluster.Dir)
}
