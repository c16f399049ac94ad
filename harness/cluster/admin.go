package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/wait"
)

// OffsetsTopic is the topic whose partition leaders coordinate groups.
const OffsetsTopic = "__consumer_offsets"

const adminRetry = 50 * time.Millisecond

// Eager makes a client retry, and refresh its metadata, at a fixed short interval.
func Eager(interval time.Duration) []kgo.Opt {
	return []kgo.Opt{kgo.RetryBackoffFn(func(int) time.Duration { return interval }), kgo.MetadataMinAge(interval)}
}

// Partition is what Metadata says of one partition.
type Partition = kmsg.MetadataResponseTopicPartition

// CreateTopic makes a topic with a new name and waits until it has settled.
func (c *Cluster) CreateTopic(ctx context.Context, prefix string, partitions int) (string, error) {
	topic := c.Name(prefix)
	admin := kadm.NewClient(c.admin)
	admin.SetTimeoutMillis(int32(wait.Patience.Milliseconds()))
	if _, err := admin.CreateTopic(ctx, int32(partitions), int16(c.Replicas()), nil, topic); err != nil {
		return "", fmt.Errorf("create topic %s: %w", topic, err)
	}
	if err := c.Settle(ctx, topic); err != nil {
		return "", err
	}
	// Kafka names a partition's leader before that leader has made the partition's files.
	_, err := c.EndOffsets(ctx, topic)
	return topic, err
}

// DeleteTopic deletes a topic.
func (c *Cluster) DeleteTopic(ctx context.Context, topic string) error {
	if _, err := kadm.NewClient(c.admin).DeleteTopic(ctx, topic); err != nil {
		return fmt.Errorf("delete topic %s: %w", topic, err)
	}
	return nil
}

// Partitions returns a topic's partitions in order, fresh from some node.
func (c *Cluster) Partitions(ctx context.Context, topic string) ([]Partition, error) {
	return describe(ctx, c.admin, topic)
}

func describe(ctx context.Context, from kmsg.Requestor, topic string) ([]Partition, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, from)
	if err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 {
		return nil, fmt.Errorf("asked about %s and was told of %d topics", topic, len(response.Topics))
	}
	if err := kerr.ErrorForCode(response.Topics[0].ErrorCode); err != nil {
		return nil, fmt.Errorf("%s: %w", topic, err)
	}
	partitions := response.Topics[0].Partitions
	slices.SortFunc(partitions, func(a, b Partition) int { return int(a.Partition - b.Partition) })
	return partitions, nil
}

// Settle waits until every node says that all replicas of the topics are in sync, and led by the preferred one.
func (c *Cluster) Settle(ctx context.Context, topics ...string) error {
	return wait.Until(ctx, "replicas to be in sync under their preferred leaders", func(ctx context.Context) error {
		for _, node := range c.Nodes {
			for _, topic := range topics {
				if err := c.settled(ctx, node, topic); err != nil {
					return fmt.Errorf("%v says: %w", node, err)
				}
			}
		}
		return nil
	})
}

func (c *Cluster) settled(ctx context.Context, node *Node, topic string) error {
	partitions, err := describe(ctx, c.admin.SeedBrokers()[node.ID-1], topic)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		if len(p.ISR) < c.Replicas() {
			return fmt.Errorf("%s/%d has only %v in sync", topic, p.Partition, p.ISR)
		}
	}
	for _, p := range partitions {
		if p.Leader == p.Replicas[0] {
			continue
		}
		if c.System == Kafka {
			// Left alone, Kafka looks at this every five minutes.
			_, err = kadm.NewClient(c.admin).ElectLeaders(ctx, kadm.ElectPreferredReplica, nil)
		}
		return errors.Join(fmt.Errorf("%s/%d is led by %d, not %d", topic, p.Partition, p.Leader, p.Replicas[0]), err)
	}
	return nil
}

// WatchElections returns a function that fails if any partition of the topic has had an election since now.
func (c *Cluster) WatchElections(ctx context.Context, topic string) (func() error, error) {
	before, err := c.Partitions(ctx, topic)
	return func() error {
		after, err := c.Partitions(ctx, topic)
		if err != nil {
			return err
		}
		for i, now := range after {
			if was := before[i]; now.LeaderEpoch != was.LeaderEpoch {
				return fmt.Errorf("an election that nobody caused: %s/%d went from node %d in epoch %d to node %d in epoch %d",
					topic, i, was.Leader, was.LeaderEpoch, now.Leader, now.LeaderEpoch)
			}
		}
		return nil
	}, err
}

// Offsets holds an offset for some partitions of one topic.
type Offsets map[int32]int64

// Sum adds up the offsets.
func (o Offsets) Sum() (sum int64) {
	for _, offset := range o {
		sum += offset
	}
	return sum
}

// EndOffsets returns the high watermark of each partition.
func (c *Cluster) EndOffsets(ctx context.Context, topic string) (Offsets, error) {
	ends := Offsets{}
	return ends, wait.Until(ctx, "the end offsets of "+topic, func(ctx context.Context) error {
		listed, err := kadm.NewClient(c.admin).ListEndOffsets(ctx, topic)
		if err := errors.Join(err, listed.Error()); err != nil {
			return err
		}
		listed.Each(func(o kadm.ListedOffset) { ends[o.Partition] = o.Offset })
		return nil
	})
}

// Committed asks once for the offsets that a group has committed on a topic.
func (c *Cluster) Committed(ctx context.Context, group, topic string) (Offsets, error) {
	fetched, err := kadm.NewClient(c.admin).FetchOffsets(ctx, group)
	if err := errors.Join(err, fetched.Error()); err != nil {
		return nil, err
	}
	committed := Offsets{}
	for partition, offset := range fetched[topic] {
		if offset.At >= 0 {
			committed[partition] = offset.At
		}
	}
	return committed, nil
}

// Coordinator returns the node that coordinates a group once the offsets topic has settled.
func (c *Cluster) Coordinator(ctx context.Context, group string) (node *Node, err error) {
	find := func(ctx context.Context) error {
		request := kmsg.NewPtrFindCoordinatorRequest()
		request.CoordinatorKey = group
		response, err := request.RequestWith(ctx, c.admin)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err == nil {
			node = c.Node(response.NodeID)
		}
		return err
	}
	// The first request makes the offsets topic.
	if err := wait.Until(ctx, "a coordinator", find); err != nil {
		return nil, err
	}
	if err := c.Settle(ctx, OffsetsTopic); err != nil {
		return nil, err
	}
	err = wait.Until(ctx, "a coordinator", find)
	return node, err
}

// Read reads partitions of a topic from offset 0 up to their ends, and returns how many records it gave to visit.
func (c *Cluster) Read(ctx context.Context, topic string, ends Offsets, visit func(*kgo.Record)) (int64, error) {
	unread := map[int32]kgo.Offset{}
	for partition, end := range ends {
		if end > 0 {
			unread[partition] = kgo.NewOffset().At(0)
		}
	}
	if len(unread) == 0 {
		return 0, nil
	}
	client, err := c.Client(append(Eager(adminRetry), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: unread}))...)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	var count int64
	for left := len(unread); left > 0; {
		poll, cancel := context.WithTimeout(ctx, wait.Patience)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return count, fmt.Errorf("read %s, with %d partitions unfinished: %w", topic, left, err)
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			end := ends[p.Partition]
			for _, record := range p.Records {
				if record.Offset >= end {
					break
				}
				visit(record)
				count++
				if record.Offset == end-1 {
					left--
				}
			}
		})
	}
	return count, nil
}

// GroupAt returns a new name of a group that a node coordinates.
func (c *Cluster) GroupAt(ctx context.Context, node *Node) (string, error) {
	for range 100 {
		group := c.Name("group")
		if coordinator, err := c.Coordinator(ctx, group); err != nil || coordinator == node {
			return group, err
		}
	}
	return "", fmt.Errorf("%v coordinates none of 100 groups", node)
}
