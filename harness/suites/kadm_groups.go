package suites

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var groupCalls = calls{
	"FindGroupCoordinators": func(f *fixture) {
		f.see(map[string]any{"Coordinator": f.FindGroupCoordinators(f.ctx, f.group)[f.group]}, nil)
	},
	"ListGroups": func(f *fixture) {
		f.makeGroups()
		for _, states := range [][]string{nil, {"Stable"}, {"empty"}, {"Unheard"}} {
			f.see(own(f, func() (kadm.ListedGroups, error) { return f.ListGroups(f.ctx, states...) }))
		}
	},
	"ListGroupsByType": func(f *fixture) {
		f.makeGroups()
		for _, kind := range []string{"classic", "Consumer", "unheard"} {
			f.see(own(f, func() (kadm.ListedGroups, error) { return f.ListGroupsByType(f.ctx, []string{kind}) }))
		}
	},
	"DescribeGroups":         func(f *fixture) { f.see(f.DescribeGroups(f.ctx, f.makeGroups()...)) },
	"DescribeConsumerGroups": func(f *fixture) { f.see(f.DescribeConsumerGroups(f.ctx, f.makeGroups()...)) },
	"DeleteGroups":           func(f *fixture) { f.see(f.DeleteGroups(f.ctx, f.makeGroups()...)) },
	"Lag":                    func(f *fixture) { f.see(f.Lag(f.ctx, f.makeGroups()...)) },
	"FetchManyOffsets":       func(f *fixture) { f.see(f.FetchManyOffsets(f.ctx, f.makeGroups()...), nil) },
	"DeleteGroup": func(f *fixture) {
		f.commit()
		f.see(f.DeleteGroup(f.ctx, f.group))
		f.see(f.DeleteGroup(f.ctx, f.group))
		f.see(f.FetchOffsets(f.ctx, f.group))
	},
	"LeaveGroup": func(f *fixture) {
		for _, group := range f.makeGroups() {
			f.see(f.LeaveGroup(f.ctx, kadm.LeaveGroup(group).Reason("test").InstanceIDs("instance", "stranger")))
		}
	},
	"CommitOffsets": func(f *fixture) {
		groups := f.makeGroups()
		for _, group := range groups[:3] {
			f.see(f.CommitOffsets(f.ctx, group, f.offsets(2, 0, 9)))
			f.see(f.FetchOffsets(f.ctx, group))
		}
	},
	"CommitAllOffsets": func(f *fixture) {
		f.makeTopic()
		f.see(nil, f.CommitAllOffsets(f.ctx, f.group, f.offsets(2, 0, 1)))
		f.see(nil, f.CommitAllOffsets(f.ctx, f.group, f.offsets(2, 9)))
	},
	"CommitOffsetsByID": func(f *fixture) {
		f.makeTopic()
		f.see(f.CommitOffsetsByID(f.ctx, f.group, kadm.OffsetsByID{f.topicID(): f.offsets(2, 0, 9)[f.topic]}))
	},
	"CommitAllOffsetsByID": func(f *fixture) {
		f.makeTopic()
		f.see(nil, f.CommitAllOffsetsByID(f.ctx, f.group, kadm.OffsetsByID{f.topicID(): f.offsets(2, 0, 1)[f.topic]}))
		f.see(f.FetchOffsets(f.ctx, f.group))
	},
	"FetchOffsets": func(f *fixture) {
		f.commit()
		f.see(f.FetchOffsets(f.ctx, f.group))
		f.see(f.FetchOffsets(f.ctx, f.missing))
	},
	"FetchOffsetsByID": func(f *fixture) {
		f.commit()
		f.topicID()
		f.see(f.FetchOffsetsByID(f.ctx, f.group))
	},
	"FetchOffsetsForTopics": func(f *fixture) {
		f.commit()
		f.see(f.FetchOffsetsForTopics(f.ctx, f.group, f.topic))
	},
	"DeleteOffsets": func(f *fixture) {
		for _, group := range f.makeGroups() {
			f.see(f.DeleteOffsets(f.ctx, group, f.partitions(0, 1, 9)))
		}
		f.see(f.FetchOffsets(f.ctx, f.group))
	},
}

// topicID returns the topic's id, and keeps it out of the answer.
func (f *fixture) topicID() kadm.TopicID {
	topics, err := f.ListTopics(f.ctx, f.topic)
	f.must(nil, err)
	f.aliases = append(f.aliases, topics[f.topic].ID.String(), "id")
	return topics[f.topic].ID
}

// commit fills the topic, and makes a group that has an offset and no members.
func (f *fixture) commit() {
	f.fillTopic()
	f.must(nil, f.CommitAllOffsets(f.ctx, f.group, f.offsets(1, 0)))
}

// makeGroups returns four groups: that of commit, one with a static member on each protocol, and one that is missing.
func (f *fixture) makeGroups() []string {
	f.commit()
	classic, consumer := f.prefix+"classic", f.prefix+"consumer"
	for group, protocol := range map[string]kgo.Opt{classic: kgo.Balancers(kgo.RangeBalancer()), consumer: kgo.ServerSideBalancer()} {
		member := f.newClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics(f.topic), kgo.InstanceID("instance"),
			kgo.DisableAutoCommit(), protocol)
		f.must(nil, member.PollRecords(f.ctx, 1).Err())
	}
	f.await("stable groups", func(ctx context.Context) (bool, error) {
		stable, err := f.ListGroups(ctx, "Stable")
		return stable[classic].Group != "" && stable[consumer].Group != "", err
	})
	return []string{f.group, classic, consumer, f.missing}
}
