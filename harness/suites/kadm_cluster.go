package suites

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var clusterCalls = calls{
	"Close": func(f *fixture) {
		f.Close()
		f.see(f.ListBrokers(f.ctx))
	},
	"SetTimeoutMillis": func(f *fixture) {
		f.SetTimeoutMillis(60_000)
		f.makeTopic()
		f.see(f.DeleteTopic(f.ctx, f.topic))
	},
	"ApiVersions": func(f *fixture) {
		nodes, err := f.ApiVersions(f.ctx)
		ranges, first := map[string]string{}, nodes[1]
		first.EachKeySorted(func(key, low, high int16) { ranges[kmsg.NameForKey(key)] = fmt.Sprint(low, " to ", high) })
		f.see(ranges, err)
	},
	"UpdateFeatures": func(f *fixture) {
		for _, update := range []kadm.FeatureUpdate{
			{Feature: "transaction.version", MaxVersionLevel: 2},
			{Feature: "transaction.version", MaxVersionLevel: 1},
			{Feature: "transaction.version", MaxVersionLevel: 99},
			{Feature: "no.such.version", MaxVersionLevel: 1},
		} {
			f.see(f.UpdateFeatures(f.ctx, true, update))
		}
	},
	"ListBrokers":    func(f *fixture) { f.see(f.ListBrokers(f.ctx)) },
	"BrokerMetadata": func(f *fixture) { f.see(f.BrokerMetadata(f.ctx)) },
	"Metadata": func(f *fixture) {
		f.makeTopic()
		f.see(f.Metadata(f.ctx, f.topic, f.missing, "not a name"))
	},
	"ElectLeaders": func(f *fixture) {
		f.makeTopic()
		f.see(f.ElectLeaders(f.ctx, kadm.ElectPreferredReplica, f.partitions(0, 9)))
		f.see(f.ElectLeaders(f.ctx, kadm.ElectLiveReplica, f.partitions(0, 9)))
	},
	"AlterPartitionAssignments": func(f *fixture) {
		f.fillTopic()
		for _, replicas := range [][]int32{{1, 9}, {1, 1}, nil} {
			f.see(f.AlterPartitionAssignments(f.ctx, kadm.AlterPartitionAssignmentsReq{f.topic: {0: replicas}}))
		}
		f.see(f.AlterPartitionAssignments(kadm.ForbidAlterRf(f.ctx), kadm.AlterPartitionAssignmentsReq{f.topic: {0: {1}}}))
		f.see(f.AlterPartitionAssignments(f.ctx, kadm.AlterPartitionAssignmentsReq{
			f.topic: {0: {1, 3}, 9: {1}}, f.missing: {0: {1}},
		}))
		f.await("the move", func(ctx context.Context) (bool, error) {
			now, err := f.cluster.Partitions(ctx, f.topic)
			return err == nil && slices.Equal(now[0].Replicas, []int32{1, 3}), err
		})
	},
	"ListPartitionReassignments": func(f *fixture) {
		f.makeTopic()
		f.see(f.ListPartitionReassignments(f.ctx, f.partitions(0, 9)))
	},
	"DescribeAllLogDirs": func(f *fixture) {
		f.fillTopic()
		both := kadm.TopicsSet{f.topic: {0: {}, 1: {}}}
		f.logDirs()
		// A follower may be a moment behind.
		f.await("equal replicas", func(ctx context.Context) (bool, error) {
			dirs, err := f.DescribeAllLogDirs(ctx, both)
			return dirs[1].Size() == dirs[2].Size() && dirs[1].Size() == dirs[3].Size(), err
		})
		f.see(f.DescribeAllLogDirs(f.ctx, both))
	},
	"DescribeBrokerLogDirs": func(f *fixture) {
		f.fillTopic()
		f.logDirs()
		f.see(f.DescribeBrokerLogDirs(f.ctx, 1, f.partitions(0, 1, 9)))
	},
	"AlterAllReplicaLogDirs": func(f *fixture) {
		f.makeTopic()
		f.see(f.AlterAllReplicaLogDirs(f.ctx, kadm.AlterReplicaLogDirsReq{f.logDirs()[1]: {f.topic: {0: {}}}}))
	},
	"AlterBrokerReplicaLogDirs": func(f *fixture) {
		f.makeTopic()
		f.see(f.AlterBrokerReplicaLogDirs(f.ctx, 1, kadm.AlterReplicaLogDirsReq{f.logDirs()[1]: f.partitions(0, 9)}))
		f.see(f.AlterBrokerReplicaLogDirs(f.ctx, 1, kadm.AlterReplicaLogDirsReq{"/nowhere": {f.topic: {0: {}}}}))
	},
}

// logDirs returns each node's directory, and keeps them out of the answer.
func (f *fixture) logDirs() map[int32]string {
	nodes, err := f.DescribeAllLogDirs(f.ctx, nil)
	f.must(nil, err)
	paths := map[int32]string{}
	nodes.Each(func(dir kadm.DescribedLogDir) {
		paths[dir.Broker] = dir.Dir
		f.aliases = append(f.aliases, dir.Dir, "dir")
	})
	return paths
}

// setOnKafka are the topic configs whose defaults the harness changes in its Kafka clusters.
var setOnKafka = []string{"file.delete.delay.ms", "min.insync.replicas"}

// readByClients are the broker settings that applications and tools look up. Kafka has some 300 more.
var readByClients = []string{
	"auto.create.topics.enable", "broker.rack", "compression.type", "delete.topic.enable",
	"group.max.session.timeout.ms", "group.min.session.timeout.ms", "log.cleanup.policy", "log.message.timestamp.type",
	"log.retention.bytes", "log.retention.hours", "log.segment.bytes", "message.max.bytes", "num.partitions",
	"offsets.retention.minutes", "transaction.max.timeout.ms", "unclean.leader.election.enable",
}

func configCalls() calls {
	all := calls{
		"DescribeTopicConfigs": func(f *fixture) {
			f.makeTopic()
			topics, err := f.DescribeTopicConfigs(f.ctx, f.topic, f.missing, "not a name")
			f.see(keepConfigs(topics, func(c kadm.Config) bool { return !slices.Contains(setOnKafka, c.Key) }), err)
		},
		"DescribeBrokerConfigs": func(f *fixture) {
			nodes, err := f.DescribeBrokerConfigs(f.ctx, 1)
			f.see(keepConfigs(nodes, func(c kadm.Config) bool { return slices.Contains(readByClients, c.Key) }), err)
		},
		"ListConfigResources": func(f *fixture) {
			f.makeTopic()
			for _, kind := range []kadm.ConfigResourceType{kadm.ConfigResourceTopic, kadm.ConfigResourceBroker, 99} {
				listed, err := f.ListConfigResources(f.ctx, kind)
				listed.Resources = slices.DeleteFunc(listed.Resources, func(r kadm.ConfigResource) bool {
					return r.Type == kadm.ConfigResourceTopic && !strings.HasPrefix(r.Name, f.prefix)
				})
				f.see(listed, err)
			}
		},
	}
	for name, alter := range map[string]alterConfigs[string]{
		"AlterTopicConfigs":              (*kadm.Client).AlterTopicConfigs,
		"AlterTopicConfigsState":         (*kadm.Client).AlterTopicConfigsState,
		"ValidateAlterTopicConfigs":      (*kadm.Client).ValidateAlterTopicConfigs,
		"ValidateAlterTopicConfigsState": (*kadm.Client).ValidateAlterTopicConfigsState,
	} {
		all[name] = func(f *fixture) { alterTopic(f, alter) }
	}
	for name, alter := range map[string]alterConfigs[int32]{
		"AlterBrokerConfigs":              (*kadm.Client).AlterBrokerConfigs,
		"AlterBrokerConfigsState":         (*kadm.Client).AlterBrokerConfigsState,
		"ValidateAlterBrokerConfigs":      (*kadm.Client).ValidateAlterBrokerConfigs,
		"ValidateAlterBrokerConfigsState": (*kadm.Client).ValidateAlterBrokerConfigsState,
	} {
		all[name] = func(f *fixture) { alterBroker(f, alter) }
	}
	return all
}

type alterConfigs[Name any] func(*kadm.Client, context.Context, []kadm.AlterConfig, ...Name) (kadm.AlterConfigsResponses, error)

func set(name, value string) kadm.AlterConfig { return kadm.AlterConfig{Name: name, Value: &value} }

func keepConfigs(resources kadm.ResourceConfigs, keep func(kadm.Config) bool) kadm.ResourceConfigs {
	for i := range resources {
		resources[i].Configs = slices.DeleteFunc(resources[i].Configs, func(c kadm.Config) bool { return !keep(c) })
	}
	return resources
}

func valuesFrom(resources kadm.ResourceConfigs, source kmsg.ConfigSource) map[string]*string {
	values := map[string]*string{}
	for _, resource := range keepConfigs(resources, func(c kadm.Config) bool { return c.Source == source }) {
		for _, config := range resource.Configs {
			values[config.Key] = config.Value
		}
	}
	return values
}

func alterTopic(f *fixture, alter alterConfigs[string]) {
	f.makeTopic()
	policy := kadm.AlterConfig{Op: kadm.AppendConfig, Name: "cleanup.policy", Value: new("compact")}
	f.see(alter(f.Client, f.ctx, []kadm.AlterConfig{set("max.message.bytes", "5000"), policy}, f.topic, f.missing))
	for _, bad := range [][]kadm.AlterConfig{
		{set("no.such.config", "1")},
		{set("retention.ms", "soon")},
		{set("segment.ms", "1000"), set("segment.ms", "2000")},
		{set("min.compaction.lag.ms", "2"), set("max.compaction.lag.ms", "1")},
	} {
		f.see(alter(f.Client, f.ctx, bad, f.topic))
	}
	f.settle()
	now, err := f.DescribeTopicConfigs(f.ctx, f.topic)
	f.see(valuesFrom(now, kmsg.ConfigSourceDynamicTopicConfig), err)
}

// nodeSettings keeps apart the stories that change the same node.
var nodeSettings sync.Mutex

func alterBroker(f *fixture, alter alterConfigs[int32]) {
	nodeSettings.Lock()
	defer nodeSettings.Unlock()
	f.see(alter(f.Client, f.ctx, []kadm.AlterConfig{set("log.cleaner.threads", "2")}, 2))
	f.see(alter(f.Client, f.ctx, []kadm.AlterConfig{set("log.cleaner.threads", "many")}, 2))
	f.see(alter(f.Client, f.ctx, []kadm.AlterConfig{set("auto.create.topics.enable", "true")}, 2))
	f.settle()
	now, err := f.DescribeBrokerConfigs(f.ctx, 2)
	f.see(valuesFrom(now, kmsg.ConfigSourceDynamicBrokerConfig), err)
	f.must(f.AlterBrokerConfigsState(f.ctx, nil, 2))
}
