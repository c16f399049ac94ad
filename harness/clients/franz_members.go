package clients

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FranzHostCommand is the harness's own command that runs FranzHost.
const FranzHostCommand = "franz-go-host"

// FranzHost is franz-go behind the line protocol of HostCommand.
func FranzHost(ctx context.Context, args []string) error {
	if len(args) != 1 {
		return errors.New("the harness starts this command itself")
	}
	members := map[string]*franzMember{}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		order := strings.Fields(input.Text())
		switch m := members[order[0]]; order[1] {
		case "start":
			m = &franzMember{id: order[0]}
			if err := m.start(ctx, args[0], order[2], order[3:]); err != nil {
				return err
			}
			members[m.id] = m
		case "subscribe":
			go m.subscribe(strings.Split(order[2], ","))
		case "unsubscribe":
			go m.client.LeaveGroup()
		case "close":
			m.stop()
		default:
			return fmt.Errorf("franz-go cannot %s", order[1])
		}
	}
	return input.Err()
}

type franzMember struct {
	id, commit string
	client     *kgo.Client
	stop       context.CancelFunc
}

var franzBalancers = map[string]kgo.GroupBalancer{
	"range": kgo.RangeBalancer(), "roundrobin": kgo.RoundRobinBalancer(), "sticky": kgo.StickyBalancer(),
	"cooperative-sticky": kgo.CooperativeStickyBalancer(), "uniform": kgo.CooperativeStickyBalancer(),
}

var franzResets = map[string]kgo.Offset{
	"earliest": kgo.NewOffset().AtStart(), "latest": kgo.NewOffset().AtEnd(),
	"none": kgo.NewOffset().AtCommitted(), "by_duration:PT1H": kgo.LookbackOffset(time.Hour),
}

func (m *franzMember) start(ctx context.Context, bootstrap, subscription string, settings []string) (err error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...), kgo.ClientID(m.id),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, func() string { return m.id + " " })),
		kgo.ConsumeTopics(strings.Split(subscription, ",")...),
		// The other clients' default. A new partition waits for the fetch in flight, which is 5 s otherwise.
		kgo.FetchMaxWait(500 * time.Millisecond),
		// Its own pauses double up to 5 s, which after a slow election could sit out a short session.
		kgo.RetryBackoffFn(func(int) time.Duration { return 250 * time.Millisecond }), kgo.RequestRetries(200),
		// As in the other clients, no callback runs while records are being handled.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(m.callback("assigned")), kgo.OnPartitionsRevoked(m.callback("revoked")),
		kgo.OnPartitionsLost(m.callback("lost")),
	}
	if strings.HasPrefix(subscription, "^") {
		options = append(options, kgo.ConsumeRegex())
	}
	for _, setting := range settings {
		more, err := m.options(setting)
		if err != nil {
			return err
		}
		options = append(options, more...)
	}
	if m.client, err = kgo.NewClient(options...); err != nil {
		return err
	}
	ctx, m.stop = context.WithCancel(ctx)
	go func() {
		for ctx.Err() == nil {
			m.poll(ctx)
		}
		m.client.CloseAllowingRebalance()
		m.report("closed")
	}()
	return nil
}

func (m *franzMember) options(setting string) ([]kgo.Opt, error) {
	name, value, _ := strings.Cut(setting, "=")
	duration, _ := time.ParseDuration(value + "ms")
	switch name {
	case "group.id":
		return []kgo.Opt{kgo.ConsumerGroup(value)}, nil
	case "group.protocol":
		if value == "consumer" {
			return []kgo.Opt{kgo.ServerSideBalancer()}, nil
		}
		return nil, nil
	case "group.instance.id":
		return []kgo.Opt{kgo.InstanceID(value)}, nil
	case "commit":
		if m.commit = value; value != "auto" {
			return []kgo.Opt{kgo.DisableAutoCommit()}, nil
		}
		// Otherwise a poll's records are committed only after the next poll has begun.
		return []kgo.Opt{kgo.GreedyAutoCommit()}, nil
	case "auto.commit.interval.ms":
		return []kgo.Opt{kgo.AutoCommitInterval(duration)}, nil
	case "auto.offset.reset":
		return []kgo.Opt{kgo.ConsumeResetOffset(franzResets[value])}, nil
	case "partition.assignment.strategy", "group.remote.assignor":
		return []kgo.Opt{kgo.Balancers(franzBalancers[value])}, nil
	case "session.timeout.ms":
		return []kgo.Opt{kgo.SessionTimeout(duration)}, nil
	case "heartbeat.interval.ms":
		return []kgo.Opt{kgo.HeartbeatInterval(duration)}, nil
	case "metadata.max.age.ms":
		return []kgo.Opt{kgo.MetadataMaxAge(duration), kgo.MetadataMinAge(duration)}, nil
	}
	return nil, fmt.Errorf("franz-go has no %s", name)
}

func (m *franzMember) subscribe(topics []string) {
	dropped := slices.DeleteFunc(m.client.GetConsumeTopics(), func(topic string) bool { return slices.Contains(topics, topic) })
	m.client.AddConsumeTopics(topics...)
	m.client.PurgeTopicsFromConsuming(dropped...)
}

func (m *franzMember) poll(ctx context.Context) {
	defer m.client.AllowRebalance()
	fetches := m.client.PollFetches(ctx)
	fetches.EachRecord(func(r *kgo.Record) { m.report(fmt.Sprintf("record %s/%d %d", r.Topic, r.Partition, r.Offset)) })
	fetches.EachError(func(_ string, _ int32, err error) {
		if ctx.Err() == nil {
			m.report(fmt.Sprintf("error %q", err))
		}
	})
	if fetches.NumRecords() == 0 || m.commit == "auto" {
		return
	}
	offsets := m.client.UncommittedOffsets()
	commit := m.client.CommitOffsetsSync
	if m.commit == "async" {
		commit = m.client.CommitOffsets
	}
	commit(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if err != nil {
			log.Printf("%s could not commit: %v", m.id, err)
			return
		}
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				if sent, found := offsets[topic.Topic][p.Partition]; found && p.ErrorCode == 0 {
					m.report(fmt.Sprintf("committed %s/%d %d", topic.Topic, p.Partition, sent.Offset))
				}
			}
		}
	})
}

func (m *franzMember) callback(event string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
		line := event
		for topic, partitions := range topics {
			for _, partition := range partitions {
				line += fmt.Sprintf(" %s/%d", topic, partition)
			}
		}
		m.report(line)
	}
}

func (m *franzMember) report(event string) { fmt.Println(m.id, event) }
