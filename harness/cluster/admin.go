package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/wait"
)

// The topics whose partition leaders coordinate groups and transactions.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// The kinds of key in FindCoordinator.
const groupKey, transactionKey = 0, 1

const adminRetry = 50 * time.Millisecond

// Eager makes a client retry, and refresh its metadata, at a fixed short interval.
func Eager(interval time.Duration) []kgo.Opt {
	return []kgo.Opt{kgo.RetryBackoffFn(func(int) time.Duration { return interval }), kgo.MetadataMinAge(interval)}
}

// Partition is what Metadata says of one partition.
type Partition = kmsg.MetadataResponseTopicPartition

// CreateTopic makes a topic with a new name and some configs as name=value, and waits until it has settled.
func (c *Cluster) CreateTopic(ctx context.Context, prefix string, partitions int, configs ...string) (string, error) {
	topic := c.Name(prefix)
	if err := c.RequestTopic(ctx, topic, min(partitions, partitionsAtOnce), configs...); err != nil {
		return "", err
	}
	for made := partitionsAtOnce; made < partitions; made += partitionsAtOnce {
		if err := c.grow(ctx, topic, min(partitions, made+partitionsAtOnce)); err != nil {
			return "", err
		}
	}
	return topic, c.AwaitTopic(ctx, topic)
}

// Kafka refuses a request that makes 10,000 partitions.
const partitionsAtOnce = 5000

// grow returns once every node knows that the topic has this many partitions.
func (c *Cluster) grow(ctx context.Context, topic string, partitions int) error {
	grown, err := kadm.NewClient(c.admin).UpdatePartitions(ctx, partitions, topic)
	if err = errors.Join(err, grown.Error()); err != nil {
		return fmt.Errorf("grow topic %s: %w", topic, err)
	}
	return wait.Until(ctx, "the growth of "+topic, func(ctx context.Context) error {
		for _, node := range c.Nodes {
			if known, err := describe(ctx, node.client.SeedBrokers()[0], topic); len(known) < partitions {
				return errors.Join(fmt.Errorf("%v knows %d partitions", node, len(known)), err)
			}
		}
		return nil
	})
}

// CreateTopicFollowedBy is CreateTopic for a topic of which one node follows every partition, and the others lead.
func (c *Cluster) CreateTopicFollowedBy(ctx context.Context, follower *Node, prefix string, partitions int) (string, error) {
	leaders := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return n == follower })
	topic := kmsg.CreateTopicsRequestTopic{Topic: c.Name(prefix), NumPartitions: -1, ReplicationFactor: -1}
	for i := range partitions {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: int32(i), Replicas: []int32{leaders[i%len(leaders)].ID, leaders[(i+1)%len(leaders)].ID, follower.ID},
		})
	}
	if err := c.requestTopic(ctx, topic); err != nil {
		return "", err
	}
	return topic.Topic, c.AwaitTopic(ctx, topic.Topic)
}

// RequestTopic has the cluster make a topic with the default replication factor.
func (c *Cluster) RequestTopic(ctx context.Context, name string, partitions int, configs ...string) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: -1}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return c.requestTopic(ctx, topic)
}

func (c *Cluster) requestTopic(ctx context.Context, wanted kmsg.CreateTopicsRequestTopic) error {
	topic, request := wanted.Topic, kmsg.NewPtrCreateTopicsRequest()
	request.Topics, request.TimeoutMillis = []kmsg.CreateTopicsRequestTopic{wanted}, int32(wait.Patience.Milliseconds())
	var refusal error
	err := wait.Until(ctx, "the creation of "+topic, func(ctx context.Context) error {
		response, err := request.RequestWith(ctx, c.admin)
		if err != nil {
			return err
		}
		if len(response.Topics) != 1 {
			return fmt.Errorf("asked for one topic and was told of %d", len(response.Topics))
		}
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
		// The name is new, so if it exists then an attempt whose outcome was unknown has made it.
		if code, answered := errors.AsType[*kerr.Error](err); !answered || code.Retriable {
			return err
		} else if code != kerr.TopicAlreadyExists {
			refusal = fmt.Errorf("create topic %s: %w", topic, err)
		}
		return nil
	})
	return errors.Join(err, refusal)
}

// AwaitTopic waits until a new topic has settled and each partition's leader answers for it.
func (c *Cluster) AwaitTopic(ctx context.Context, topic string) error {
	if err := c.Settle(ctx, topic); err != nil {
		return err
	}
	// Kafka names a partition's leader before that leader has made the partition's files.
	_, err := c.EndOffsets(ctx, topic)
	return err
}

// DeleteTopic deletes a topic.
func (c *Cluster) DeleteTopic(ctx context.Context, topic string) error {
	if _, err := kadm.NewClient(c.admin).DeleteTopic(ctx, topic); err != nil {
		return fmt.Errorf("delete topic %s: %w", topic, err)
	}
	return nil
}

// Clear deletes every topic but the internal ones, and every group that has no members. It returns the topics.
func (c *Cluster) Clear(ctx context.Context) ([]string, error) {
	admin := kadm.NewClient(c.admin)
	admin.SetTimeoutMillis(int32(wait.Patience.Milliseconds()))
	groups, err := admin.ListGroups(ctx)
	if err == nil && len(groups) > 0 {
		_, err = admin.DeleteGroups(ctx, groups.Groups()...)
	}
	if err != nil {
		return nil, err
	}
	// kadm would answer from the client's cache.
	listed, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.admin)
	if err != nil {
		return nil, err
	}
	var topics []string
	for _, topic := range listed.Topics {
		if !topic.IsInternal {
			topics = append(topics, *topic.Topic)
		}
	}
	deleted, err := admin.DeleteTopics(ctx, topics...)
	return topics, errors.Join(err, deleted.Error())
}

// Partitions returns a topic's partitions in order, fresh from some node.
func (c *Cluster) Partitions(ctx context.Context, topic string) (partitions []Partition, err error) {
	err = wait.Until(ctx, "the partitions of "+topic, func(ctx context.Context) (err error) {
		partitions, err = describe(ctx, c.admin, topic)
		return err
	})
	return partitions, err
}

// Moves returns how many partitions of the topics are being reassigned.
func (c *Cluster) Moves(ctx context.Context, topics ...string) (count int, err error) {
	response, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, c.admin)
	if err != nil {
		return 0, err
	}
	for _, topic := range response.Topics {
		if slices.Contains(topics, topic.Topic) {
			count += len(topic.Partitions)
		}
	}
	return count, kerr.ErrorForCode(response.ErrorCode)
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
	partitions, err := describe(ctx, node.client.SeedBrokers()[0], topic)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		if len(p.ISR) < len(p.Replicas) {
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
	return listOffsets(ctx, topic, kadm.NewClient(c.admin).ListEndOffsets)
}

// StartOffsets returns the start of each partition's log.
func (c *Cluster) StartOffsets(ctx context.Context, topic string) (Offsets, error) {
	return listOffsets(ctx, topic, kadm.NewClient(c.admin).ListStartOffsets)
}

func listOffsets(ctx context.Context, topic string, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (Offsets, error) {
	offsets := Offsets{}
	return offsets, wait.Until(ctx, "the offsets of "+topic, func(ctx context.Context) error {
		listed, err := list(ctx, topic)
		if err := errors.Join(err, listed.Error()); err != nil {
			return err
		}
		listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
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
func (c *Cluster) Coordinator(ctx context.Context, group string) (*Node, error) {
	return c.coordinator(ctx, OffsetsTopic, groupKey, group)
}

// TransactionCoordinator returns the node that coordinates a transactional id once the transactions topic has settled.
func (c *Cluster) TransactionCoordinator(ctx context.Context, id string) (*Node, error) {
	return c.coordinator(ctx, TransactionsTopic, transactionKey, id)
}

func (c *Cluster) coordinator(ctx context.Context, topic string, kind int8, key string) (node *Node, err error) {
	find := func(ctx context.Context) error {
		request := kmsg.NewPtrFindCoordinatorRequest()
		request.CoordinatorType, request.CoordinatorKey = kind, key
		response, err := request.RequestWith(ctx, c.admin)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return err
		}
		if node = c.Node(response.NodeID); node == nil {
			return fmt.Errorf("it is said to be node %d", response.NodeID)
		}
		return nil
	}
	// The first request makes the topic.
	if err := wait.Until(ctx, "a coordinator", find); err != nil {
		return nil, err
	}
	if err := c.Settle(ctx, topic); err != nil {
		return nil, err
	}
	err = wait.Until(ctx, "a coordinator", find)
	return node, err
}

// Read reads partitions of a topic from their starts up to their ends, and returns how many records it gave to visit.
func (c *Cluster) Read(ctx context.Context, topic string, ends Offsets, visit func(*kgo.Record)) (int64, error) {
	return c.read(ctx, topic, ends, kgo.ReadUncommitted(), visit)
}

// ReadCommitted is Read of a whole topic without its aborted records. It waits for transactions that are open.
func (c *Cluster) ReadCommitted(ctx context.Context, topic string, visit func(*kgo.Record)) (int64, error) {
	ends, err := c.EndOffsets(ctx, topic)
	if err != nil {
		return 0, err
	}
	return c.read(ctx, topic, ends, kgo.ReadCommitted(), visit)
}

func (c *Cluster) read(ctx context.Context, topic string, ends Offsets, level kgo.IsolationLevel, visit func(*kgo.Record)) (int64, error) {
	starts, err := c.StartOffsets(ctx, topic)
	if err != nil {
		return 0, err
	}
	unread := map[int32]kgo.Offset{}
	for partition, end := range ends {
		if end > starts[partition] {
			unread[partition] = kgo.NewOffset().At(starts[partition])
		}
	}
	if len(unread) == 0 {
		return 0, nil
	}
	client, err := c.Client(append(Eager(adminRetry), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		// A partition may end with a transaction's marker.
		kgo.FetchIsolationLevel(level), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: unread}))...)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	var count int64
	for left := maps.Clone(unread); len(left) > 0; {
		poll, cancel := context.WithTimeout(ctx, wait.Patience)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return count, fmt.Errorf("read %s, with %d partitions unfinished: %w", topic, len(left), err)
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			end := ends[p.Partition]
			for _, record := range p.Records {
				if record.Offset < end && !record.Attrs.IsControl() {
					visit(record)
					count++
				}
				// Compaction may have removed the record before the end.
				if record.Offset >= end-1 {
					delete(left, p.Partition)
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
