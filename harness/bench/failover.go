package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// probePause is between an acknowledgement and the next request.
const probePause = 5 * time.Millisecond

// probe makes one request at a time, and keeps the longest gap between acknowledgements.
type probe struct {
	measure    string
	request    func(context.Context) error
	acks       atomic.Int64
	longestGap atomic.Int64
}

func (p *probe) run(ctx context.Context, stopping *atomic.Bool) {
	for last := time.Now(); !stopping.Load() && wait.Sleep(ctx, probePause) == nil; {
		if p.request(ctx) == nil {
			now := time.Now()
			p.longestGap.Store(max(p.longestGap.Load(), int64(now.Sub(last))))
			p.acks.Add(1)
			last = now
		}
	}
}

func tunedFailover(ctx context.Context, t *trial, options cluster.Options) error {
	return failover(ctx, t, options.With("broker.session.timeout.ms=800", "broker.heartbeat.interval.ms=200"))
}

// failover kills the node that is both a partition's leader and a group's coordinator, once for each window.
func failover(ctx context.Context, t *trial, options cluster.Options) error {
	return withVictim(ctx, t, options, func(ctx context.Context, f *failoverTrial) error {
		for _, client := range []struct {
			label   string
			options []kgo.Opt
		}{{"", eagerClient}, {", client on its defaults", nil}} {
			if err := f.addProducer(ctx, client.label, client.options); err != nil {
				return err
			}
			if err := f.addCommitter(ctx, client.label, client.options); err != nil {
				return err
			}
		}
		return f.killRepeatedly(ctx)
	})
}

var eagerClient = cluster.Eager(100 * time.Millisecond)

// withVictim starts a cluster for a trial, and afterwards reads back what the trial's probes wrote.
func withVictim(ctx context.Context, t *trial, options cluster.Options, use func(context.Context, *failoverTrial) error) error {
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) (err error) {
		t.cluster = c
		f := &failoverTrial{trial: t, victim: c.Node(1)}
		defer f.close()
		if f.topic, err = c.CreateTopic(ctx, "bench", 12); err != nil {
			return err
		}
		if err := use(ctx, f); err != nil {
			return err
		}
		return f.readBack(ctx)
	})
}

type failoverTrial struct {
	*trial
	victim   *cluster.Node
	topic    string
	probes   []*probe
	members  []*member
	clients  []*kgo.Client
	produced atomic.Int64
}

func (f *failoverTrial) close() {
	for _, client := range f.clients {
		client.Close()
	}
}

// addProducer adds a probe that writes to a partition that the victim leads.
func (f *failoverTrial) addProducer(ctx context.Context, label string, options []kgo.Opt) error {
	partitions, err := f.cluster.Partitions(ctx, f.topic)
	if err != nil {
		return err
	}
	led := slices.IndexFunc(partitions, func(p cluster.Partition) bool { return p.Leader == f.victim.ID })
	if led < 0 {
		return fmt.Errorf("%v leads no partition", f.victim)
	}
	producer, err := f.cluster.Client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
	if err != nil {
		return err
	}
	f.clients = append(f.clients, producer)
	produce := func(ctx context.Context) error {
		// ProduceSync would outlast its context while a batch is in doubt.
		outcome := make(chan error, 1)
		record := &kgo.Record{Topic: f.topic, Partition: int32(led), Value: make([]byte, 100)}
		producer.Produce(ctx, record, func(_ *kgo.Record, err error) { outcome <- err })
		select {
		case err := <-outcome:
			if err != nil {
				f.cluster.Fail(fmt.Errorf("produce: %w", err))
				return err
			}
			f.produced.Add(1)
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	f.probes = append(f.probes, &probe{measure: "leader killed" + label + ", ms", request: produce})
	return nil
}

// addCommitter adds a probe that commits in a group that the victim coordinates.
func (f *failoverTrial) addCommitter(ctx context.Context, label string, options []kgo.Opt) error {
	group, err := f.cluster.GroupAt(ctx, f.victim)
	if err != nil {
		return err
	}
	committer, err := joinToCommit(f.cluster, group, f.topic, options...)
	if err != nil {
		return err
	}
	f.clients, f.members = append(f.clients, committer.Client), append(f.members, committer)
	f.probes = append(f.probes, &probe{measure: "coordinator killed" + label + ", ms", request: committer.commitNext})
	return committer.awaitAssignment(ctx)
}

func (f *failoverTrial) killRepeatedly(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stopping atomic.Bool
	var probing sync.WaitGroup
	for _, p := range f.probes {
		probing.Go(func() { p.run(ctx, &stopping) })
	}
	for i := 0; i < f.Windows && err == nil; i++ {
		err = f.killOnce(ctx)
	}
	if stopping.Store(true); err != nil {
		cancel()
	}
	probing.Wait()
	return err
}

func (f *failoverTrial) killOnce(ctx context.Context) error {
	// A client that has just followed leadership back to the victim will not ask for metadata again so soon.
	if err := errors.Join(f.awaitAcks(ctx), wait.Sleep(ctx, f.Window)); err != nil {
		return err
	}
	for _, p := range f.probes {
		p.longestGap.Store(0)
	}
	cluster.Kill(f.victim)
	if err := f.awaitAcks(ctx); err != nil {
		return err
	}
	for _, p := range f.probes {
		f.Record(p.measure, milliseconds(time.Duration(p.longestGap.Load())))
	}
	if err := cluster.Start(ctx, f.victim); err != nil {
		return err
	}
	return f.cluster.Settle(ctx, f.topic, cluster.OffsetsTopic)
}

// awaitAcks waits until each probe has had answers to requests made from now on.
func (f *failoverTrial) awaitAcks(ctx context.Context) error {
	var goals []int64
	for _, p := range f.probes {
		goals = append(goals, p.acks.Load()+10)
	}
	for i, p := range f.probes {
		if err := wait.Count(ctx, p.measure, p.acks.Load, goals[i]); err != nil {
			return err
		}
	}
	return nil
}

func (f *failoverTrial) readBack(ctx context.Context) error {
	for _, m := range f.members {
		if err := m.readBack(ctx, f.cluster); err != nil {
			return err
		}
	}
	written := &load{cluster: f.cluster, topic: f.topic}
	written.acked.Store(f.produced.Load())
	return written.readBack(ctx)
}
