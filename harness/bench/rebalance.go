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
	"loglane/harness/wait"
)

const fleetMembers, fleetPartitions = 20, 200

func tunedRebalance(ctx context.Context, t *trial, options cluster.Options) error {
	return rebalance(ctx, t, options.With("group.consumer.heartbeat.interval.ms=200", "group.consumer.min.heartbeat.interval.ms=200"))
}

// rebalance has a new member join a KIP-848 group and the oldest one leave it, once for each window.
func rebalance(ctx context.Context, t *trial, options cluster.Options) error {
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) (err error) {
		f := &fleet{cluster: c, group: c.Name("group"), owners: map[int32]*kgo.Client{}}
		defer f.close()
		if f.topic, err = c.CreateTopic(ctx, "bench", fleetPartitions); err != nil {
			return err
		}
		if _, err := c.Coordinator(ctx, f.group); err != nil {
			return err
		}
		for range fleetMembers {
			if err := f.join(); err != nil {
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
			if err := f.measure(ctx, t, "a member joins, ms", f.join); err != nil {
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
	members      []*kgo.Client
	leaving      sync.WaitGroup

	mu       sync.Mutex
	owners   map[int32]*kgo.Client
	lastMove time.Time
}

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

func (f *fleet) join() error {
	client, err := f.cluster.Client(kgo.ConsumerGroup(f.group), kgo.ConsumeTopics(f.topic), kgo.ServerSideBalancer(),
		kgo.OnPartitionsAssigned(f.assigned), kgo.OnPartitionsRevoked(f.revoked), kgo.OnPartitionsLost(f.revoked))
	if err == nil {
		f.members = append(f.members, client)
	}
	return err
}

func (f *fleet) leave() error {
	f.leaving.Go(f.members[0].Close)
	f.members = f.members[1:]
	return nil
}

func (f *fleet) close() {
	for _, member := range f.members {
		f.leaving.Go(member.Close)
	}
	f.leaving.Wait()
}

func (f *fleet) assigned(_ context.Context, member *kgo.Client, partitions map[string][]int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, partition := range partitions[f.topic] {
		if owner := f.owners[partition]; owner != nil && owner != member {
			f.cluster.Fail(fmt.Errorf("partition %d has two owners", partition))
		}
		f.owners[partition], f.lastMove = member, time.Now()
	}
}

func (f *fleet) revoked(_ context.Context, member *kgo.Client, partitions map[string][]int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, partition := range partitions[f.topic] {
		if f.owners[partition] == member {
			delete(f.owners, partition)
		}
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
