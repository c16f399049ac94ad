package suites

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/cluster"
)

var topicCalls = calls{
	"ListTopics": func(f *fixture) {
		f.makeTopic()
		f.see(own(f, func() (kadm.TopicDetails, error) { return f.ListTopics(f.ctx) }))
		f.see(f.ListTopics(f.ctx, f.missing))
	},
	"ListTopicsWithInternal": func(f *fixture) {
		topics, err := f.ListTopicsWithInternal(f.ctx)
		offsets := topics[cluster.OffsetsTopic]
		f.see(map[string]any{"internal": offsets.IsInternal, "partitions": len(offsets.Partitions)}, err)
	},
	"CreateTopic": func(f *fixture) {
		for range 2 {
			created, err := f.CreateTopic(f.ctx, -1, -1, map[string]*string{"retention.ms": new("1000")}, f.topic)
			f.see(withOwnConfigs(created), err)
		}
	},
	"CreateTopics":         func(f *fixture) { createTopics(f, f.CreateTopics) },
	"ValidateCreateTopics": func(f *fixture) { createTopics(f, f.ValidateCreateTopics) },
	"DeleteTopic": func(f *fixture) {
		f.makeTopic()
		f.see(f.DeleteTopic(f.ctx, f.topic))
		f.see(f.DeleteTopic(f.ctx, f.topic))
	},
	"DeleteTopics": func(f *fixture) {
		f.makeTopic()
		f.see(f.DeleteTopics(f.ctx, f.topic, f.missing))
		f.settle()
		f.see(f.ListTopics(f.ctx, f.topic))
	},
	"DeleteRecords": func(f *fixture) {
		f.fillTopic()
		for _, before := range []int64{9, 2, 1, -1} {
			f.see(f.DeleteRecords(f.ctx, f.offsets(before, 0)))
		}
		f.see(f.ListStartOffsets(f.ctx, f.topic))
	},
	"CreatePartitions":         func(f *fixture) { grow(f, f.CreatePartitions, 3, 0) },
	"ValidateCreatePartitions": func(f *fixture) { grow(f, f.ValidateCreatePartitions, 3, 0) },
	"UpdatePartitions":         func(f *fixture) { grow(f, f.UpdatePartitions, 5, 1) },
	"ValidateUpdatePartitions": func(f *fixture) { grow(f, f.ValidateUpdatePartitions, 5, 1) },

	"ListStartOffsets":         func(f *fixture) { listOffsets(f, f.ListStartOffsets) },
	"ListEndOffsets":           func(f *fixture) { listOffsets(f, f.ListEndOffsets) },
	"ListMaxTimestampOffsets":  func(f *fixture) { listOffsets(f, f.ListMaxTimestampOffsets) },
	"ListLocalLogStartOffsets": func(f *fixture) { listOffsets(f, f.ListLocalLogStartOffsets) },
	"ListLatestRemoteOffsets":  func(f *fixture) { listOffsets(f, f.ListLatestRemoteOffsets) },
	"ListOffsetsAfterMilli": func(f *fixture) {
		f.fillTopic()
		for _, millis := range []int64{0, 1500, 9000} {
			f.see(f.ListOffsetsAfterMilli(f.ctx, millis, f.topic))
		}
	},
	"OffsetForLeaderEpoch": func(f *fixture) { endOfEpoch(f, f.OffsetForLeaderEpoch) },
	"OffetForLeaderEpoch":  func(f *fixture) { endOfEpoch(f, f.OffetForLeaderEpoch) },
}

// offsets names the same offset in some of the topic's partitions.
func (f *fixture) offsets(at int64, partitions ...int32) (offsets kadm.Offsets) {
	for _, partition := range partitions {
		offsets.Add(kadm.Offset{Topic: f.topic, Partition: partition, At: at, LeaderEpoch: -1, Metadata: "note"})
	}
	return offsets
}

// withOwnConfigs leaves the defaults to the story of DescribeTopicConfigs.
func withOwnConfigs(topic kadm.CreateTopicResponse) kadm.CreateTopicResponse {
	maps.DeleteFunc(topic.Configs, func(_ string, c kadm.Config) bool { return c.Source != kmsg.ConfigSourceDynamicTopicConfig })
	return topic
}

func createTopics(f *fixture, create func(context.Context, int32, int16, map[string]*string, ...string) (kadm.CreateTopicResponses, error)) {
	try := func(partitions int32, replicas int16, configs map[string]*string, names ...string) {
		topics, err := create(f.ctx, partitions, replicas, configs, names...)
		for name, topic := range topics {
			topics[name] = withOwnConfigs(topic)
		}
		f.see(topics, err)
	}
	try(0, 1, nil, f.topic)
	try(1, 0, nil, f.topic)
	try(1, 4, nil, f.topic)
	try(1, 1, map[string]*string{"no.such.config": new("1")}, f.topic)
	try(1, 1, map[string]*string{"retention.ms": nil}, f.topic)
	try(1, 1, nil, f.topic, f.topic)
	try(2, 2, map[string]*string{"cleanup.policy": new("compact")}, f.topic, "not a name", "..")
	f.settle()
	topics, err := f.ListTopics(f.ctx, f.topic)
	f.see(len(topics[f.topic].Partitions), err)
}

func grow(f *fixture, call func(context.Context, int, ...string) (kadm.CreatePartitionsResponses, error), good, bad int) {
	f.makeTopic()
	f.see(call(f.ctx, bad, f.topic))
	f.see(call(f.ctx, good, f.missing))
	f.see(call(f.ctx, good, f.topic))
	f.settle()
	now, err := f.cluster.Partitions(f.ctx, f.topic)
	f.see(len(now), err)
}

func listOffsets(f *fixture, list func(context.Context, ...string) (kadm.ListedOffsets, error)) {
	f.fillTopic()
	f.see(list(f.ctx, f.topic, f.missing))
}

func endOfEpoch(f *fixture, ask func(context.Context, kadm.OffsetForLeaderEpochRequest) (kadm.OffsetsForLeaderEpochs, error)) {
	f.fillTopic()
	partitions, err := f.cluster.Partitions(f.ctx, f.topic)
	f.must(nil, err)
	for _, p := range partitions {
		for _, epoch := range []int32{p.LeaderEpoch, p.LeaderEpoch + 1} {
			f.see(ask(f.ctx, kadm.OffsetForLeaderEpochRequest{f.topic: {p.Partition: epoch}}))
		}
	}
}
