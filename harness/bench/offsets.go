package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"

	"loglane/harness/cluster"
)

const storedPartitions = 1000

// failoverWithOffsets kills a coordinator that stores few offsets, and on another cluster one that stores many.
func failoverWithOffsets(ctx context.Context, t *trial, options cluster.Options) error {
	for _, stored := range []struct {
		label              string
		groups, partitions int
	}{{", ten offsets stored", 1, 10}, {", a million offsets stored", 1000, storedPartitions}} {
		err := withVictim(ctx, t, options, func(ctx context.Context, f *failoverTrial) error {
			if err := f.addCommitter(ctx, stored.label, eagerClient); err != nil {
				return err
			}
			readBack, err := f.storeOffsets(ctx, stored.groups, stored.partitions)
			if err != nil {
				return err
			}
			if err := f.killRepeatedly(ctx); err != nil {
				return err
			}
			return readBack()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// storeOffsets commits for some partitions in each of some groups, and returns a check that all of it is still there.
// The groups go in turn to the victim's partitions of the offsets topic, starting with that of the measured group.
func (f *failoverTrial) storeOffsets(ctx context.Context, groups, partitions int) (func() error, error) {
	topic, err := f.cluster.CreateTopic(ctx, "stored", storedPartitions)
	if err != nil {
		return nil, err
	}
	shards, err := f.cluster.Partitions(ctx, cluster.OffsetsTopic)
	if err != nil {
		return nil, err
	}
	client, err := f.cluster.Client(eagerClient...)
	if err != nil {
		return nil, err
	}
	f.clients = append(f.clients, client)
	var offsets kadm.Offsets
	for partition := range partitions {
		offsets.AddOffset(topic, int32(partition), 1, -1)
	}
	var names []string
	for shard := cluster.ShardOf(f.members[0].group, len(shards)); len(names) < groups; shard = (shard + 1) % len(shards) {
		if shards[shard].Leader != f.victim.ID {
			continue
		}
		group := f.cluster.Name("stored")
		for cluster.ShardOf(group, len(shards)) != shard {
			group = f.cluster.Name("stored")
		}
		if err := kadm.NewClient(client).CommitAllOffsets(ctx, group, offsets); err != nil {
			return nil, fmt.Errorf("commit in %s: %w", group, err)
		}
		names = append(names, group)
	}
	return func() error {
		for _, group := range names {
			if found, err := f.cluster.Committed(ctx, group, topic); err != nil || found.Sum() != int64(partitions) {
				return errors.Join(fmt.Errorf("%s reads back %d of its %d offsets", group, found.Sum(), partitions), err)
			}
		}
		return nil
	}, nil
}
