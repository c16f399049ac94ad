package groups

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

// commits checks that a member's successor starts exactly where it stopped.
func commits(mode string) story {
	return func(g *group, cast []clients.Member) {
		for _, config := range cast[:2] {
			config.Commit = mode
			m := g.join(config)
			g.settle()
			g.awaitCommits()
			g.leave(m)
		}
		g.read(func(l *ledger) {
			for partition, deliveries := range l.received {
				g.expect(slices.Max(slices.Collect(maps.Values(deliveries))) == 1, "a record of %s was received twice", partition)
			}
		})
	}
}

func (g *group) joinWithReset(config clients.Member, reset string) *member {
	config.Reset = reset
	return g.join(config)
}

func resetLatest(g *group, cast []clients.Member) {
	g.write(0)
	g.skipWritten()
	g.joinWithReset(cast[0], "latest")
	// Nothing tells when the member has looked up the ends, so write until each partition has delivered something.
	g.until("a record from each partition", func() (err error) {
		g.write(0)
		g.pause(200 * time.Millisecond)
		g.read(func(l *ledger) { err = unless(len(l.received) == len(g.logs), "%d have delivered", len(l.received)) })
		return err
	})
	g.read(func(l *ledger) {
		for _, p := range g.logs {
			if offsets := slices.Collect(maps.Keys(l.received[p.String()])); len(offsets) > 0 {
				g.expect(slices.Min(offsets) >= p.start, "%v was read from %d, before the member started", p, slices.Min(offsets))
				p.start = slices.Min(offsets)
			}
		}
	})
	g.settle()
}

// resetNone expects an error while there are no committed offsets, and none once there are.
func resetNone(g *group, cast []clients.Member) {
	g.write(0)
	g.skipWritten()
	m := g.joinWithReset(cast[0], "none")
	m.mayFail = true
	g.untilLedger("an error about the missing offset", func(l *ledger) error {
		text := strings.ToLower(l.errors[m.id])
		return unless(strings.Contains(text, "offset") || strings.Contains(text, "commit"), "the error is %q", text)
	})
	g.leave(m)
	var offsets kadm.Offsets
	for _, p := range g.logs {
		offsets.AddOffset(p.topic, p.number, p.start, -1)
	}
	g.until("the empty group to take a commit", func() error {
		return kadm.NewClient(g.producer).CommitAllOffsets(g.ctx, g.name, offsets)
	})
	g.joinWithReset(cast[0], "none")
	g.settle()
}

func resetByDuration(g *group, cast []clients.Member) {
	g.write(2 * time.Hour)
	g.skipWritten()
	g.write(30 * time.Minute)
	g.joinWithReset(cast[0], "by_duration:PT1H")
	g.settle()
}

// addPartitions writes to new partitions before the member can know of them. It must read them from offset 0.
func addPartitions(g *group, cast []clients.Member) {
	cast[0].MetadataAge = 3 * time.Second
	if g.cluster.System == cluster.Kafka {
		// With latest, Kafka skips those records.
		g.join(cast[0])
		g.settle()
	} else {
		resetLatest(g, cast)
	}
	const added = 3
	created, err := kadm.NewClient(g.producer).CreatePartitions(g.ctx, added, g.topic)
	g.check(cmp.Or(err, created.Error()))
	g.addLogs(g.topic, partitionsPerTopic, partitionsPerTopic+added)
	g.until("the producer to see the new partitions", func() error {
		g.producer.ForceMetadataRefresh()
		leader, _, err := g.producer.PartitionLeader(g.topic, partitionsPerTopic+added-1)
		return cmp.Or(err, unless(leader >= 0, "the last has no leader"))
	})
	g.settle()
}
