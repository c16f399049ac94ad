package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/rpc"
	"loglane/harness/wait"
)

const fleetMembers, fleetPartitions = 20, 200

func tunedRebalance(ctx context.Context, t *trial, options cluster.Options) error {
	return rebalance(ctx, t, options.With("group.consumer.heartbeat.interval.ms=200", "group.consumer.min.heartbeat.interval.ms=200"))
}

func rebalance(ctx context.Context, t *trial, options cluster.Options) error {
	return changeMembers(ctx, t, options, (*fleet).startFranz)
}

func grpcRebalance(ctx context.Context, t *trial, options cluster.Options) error {
	return changeMembers(ctx, t, options, (*fleet).startGRPC)
}

// changeMembers has a new member join a group and the oldest one leave it, once for each window.
func changeMembers(ctx context.Context, t *trial, options cluster.Options, start func(*fleet, context.Context, *fleetMember) error) error {
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) (err error) {
		f := &fleet{cluster: c, group: c.Name("group"), owners: map[int32]*fleetMember{}}
		join := func() error {
			m := &fleetMember{}
			err := start(f, ctx, m)
			if err == nil {
				f.members = append(f.members, m)
			}
			return err
		}
		defer f.close()
		if f.topic, err = c.CreateTopic(ctx, "bench", fleetPartitions); err != nil {
			return err
		}
		if _, err := c.Coordinator(ctx, f.group); err != nil {
			return err
		}
		for range fleetMembers {
			if err := join(); err != nil {
				return err
			}
		}
		if err := wait.Until(ctx, "the first assignment", f.even); err != nil {
			return err
		}
		// franz-go falls back to the classic protocol without a word.
		if kind, _, err := c.GroupProtocol(ctx, f.group); err != nil || kind != cluster.ConsumerProtocol {
			return errors.Join(fmt.Errorf("the group is of kind %q", kind), err)
		}
		for range t.Windows {
			if err := f.measure(ctx, t, "a member joins, ms", join); err != nil {
				return err
			}
			if err := f.measure(ctx, t, "a member leaves, ms", f.leave); err != nil {
				return err
			}
		}
		return nil
	})
}

// fleet is a group that knows, from its members' callbacks, who owns what.
type fleet struct {
	cluster      *cluster.Cluster
	group, topic string
	members      []*fleetMember
	// dialled counts the gRPC members, which go to each node in turn.
	dialled int
	leaving sync.WaitGroup

	mu       sync.Mutex
	owners   map[int32]*fleetMember
	lastMove time.Time
}

type fleetMember struct{ close func() }

// measure records the time from a change until the callback that makes ownership even again.
func (f *fleet) measure(ctx context.Context, t *trial, measure string, change func() error) error {
	// Kafka computes at most one assignment a second. The random part keeps changes out of step with heartbeats.
	if err := wait.Sleep(ctx, time.Second+rand.N(200*time.Millisecond)); err != nil {
		return err
	}
	start := time.Now()
	if err := change(); err != nil {
		return err
	}
	if err := wait.Until(ctx, "even ownership", f.even); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	t.Record(measure, milliseconds(f.lastMove.Sub(start)))
	return nil
}

func (f *fleet) startFranz(_ context.Context, m *fleetMember) error {
	tell := func(note func(*fleetMember, int32)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			for _, partition := range partitions[f.topic] {
				note(m, partition)
			}
		}
	}
	client, err := f.cluster.Client(kgo.ConsumerGroup(f.group), kgo.ConsumeTopics(f.topic), kgo.ServerSideBalancer(),
		kgo.OnPartitionsAssigned(tell(f.assigned)), kgo.OnPartitionsRevoked(tell(f.revoked)), kgo.OnPartitionsLost(tell(f.revoked)))
	if err == nil {
		m.close = client.Close
	}
	return err
}

func (f *fleet) startGRPC(ctx context.Context, m *fleetMember) (err error) {
	consumer := &rpc.Consumer{Start: rpc.Member(f.group, f.topic), OnChange: func(change rpc.Change, partitions []rpc.Partition) {
		for _, partition := range partitions {
			if change == rpc.Assigned {
				f.assigned(m, partition.Number)
			} else {
				f.revoked(m, partition.Number)
			}
		}
	}}
	f.dialled++
	m.close, err = startConsumer(ctx, f.cluster, f.cluster.Nodes[f.dialled%len(f.cluster.Nodes)], consumer)
	return err
}

func (f *fleet) leave() error {
	f.leaving.Go(f.members[0].close)
	f.members = f.members[1:]
	return nil
}

func (f *fleet) close() {
	for _, member := range f.members {
		f.leaving.Go(member.close)
	}
	f.leaving.Wait()
}

func (f *fleet) assigned(member *fleetMember, partition int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if owner := f.owners[partition]; owner != nil && owner != member {
		f.cluster.Fail(fmt.Errorf("partition %d has two owners", partition))
	}
	f.owners[partition], f.lastMove = member, time.Now()
}

func (f *fleet) revoked(member *fleetMember, partition int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.owners[partition] == member {
		delete(f.owners, partition)
	}
}

// even fails unless the members own every partition, and none has two more than another.
func (f *fleet) even(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	counts, owned := make([]int, len(f.members)), 0
	for _, owner := range f.owners {
		if i := slices.Index(f.members, owner); i >= 0 {
			counts[i]++
			owned++
		}
	}
	if owned < fleetPartitions || slices.Max(counts)-slices.Min(counts) > 1 {
		return fmt.Errorf("the members own %v partitions", counts)
	}
	return nil
}
