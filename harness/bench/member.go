package bench

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// member is the only member of a group.
type member struct {
	*kgo.Client
	group, topic string
	assignments  atomic.Int64
	// committed is the last offset acknowledged.
	committed int64
}

func joinGroup(c *cluster.Cluster, group, topic string, options ...kgo.Opt) (m *member, err error) {
	m = &member{group: group, topic: topic}
	assigned := func(context.Context, *kgo.Client, map[string][]int32) { m.assignments.Add(1) }
	m.Client, err = c.Client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.OnPartitionsAssigned(assigned))...)
	return m, err
}

// joinToCommit makes a member that fetches nothing, and commits only when told to.
func joinToCommit(c *cluster.Cluster, group, topic string, options ...kgo.Opt) (*member, error) {
	m, err := joinGroup(c, group, topic, append(options, kgo.DisableAutoCommit())...)
	if err == nil {
		m.PauseFetchTopics(topic)
	}
	return m, err
}

func (m *member) awaitAssignment(ctx context.Context) error {
	return wait.Count(ctx, "assignments in "+m.group, m.assignments.Load, 1)
}

// commitNext commits the next offset of partition 0 and waits for the answer.
func (m *member) commitNext(ctx context.Context) error {
	result := errors.New("the commit's answer names no partition")
	offsets := map[string]map[int32]kgo.EpochOffset{m.topic: {0: {Epoch: -1, Offset: m.committed + 1}}}
	m.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if err != nil {
			result = err
		} else if len(response.Topics) == 1 && len(response.Topics[0].Partitions) == 1 {
			result = kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
		}
	})
	if result == nil {
		m.committed++
	}
	return result
}

// readBack fails unless the coordinator has the last commit that it acknowledged.
func (m *member) readBack(ctx context.Context, c *cluster.Cluster) error {
	offsets, err := c.Committed(ctx, m.group, m.topic)
	if err == nil && offsets[0] != m.committed {
		err = fmt.Errorf("%s committed %d and reads back %d", m.group, m.committed, offsets[0])
	}
	return err
}
