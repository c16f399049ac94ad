package groups

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

// failoverSession leaves a member time to find its new coordinator on a slow machine.
const failoverSession = 12 * time.Second

// failover kills the coordinator twice, while two members of each client consume and commit.
func failover(g *group, cast []clients.Member) {
	cast = g.withSessions(failoverSession, cast)
	g.joinAll(with(cast, func(m *clients.Member) { m.Commit = "sync" }))
	g.joinAll(with(cast, func(m *clients.Member) { m.Commit = "async" }))
	g.settle()
	// A commit that met the end of a rebalance is refused, and the member makes no other until it has a new record.
	g.until("a commit for each partition", func() (err error) {
		g.write(0)
		g.read(func(l *ledger) { err = unless(len(l.committed) == len(g.logs), "there are %v", l.committed) })
		return err
	})
	g.undisturbed(g.members, func() {
		// The node stays away for longer than a session, so a member that is not heard from would be dropped.
		g.killCoordinator(func() { g.load(failoverSession + time.Second) })
		// With no load after the kill, no later commit can cover up for a lost one.
		g.killCoordinator(func() { g.until("the committed offsets", g.checkCommits) })
		g.settle()
	})
	g.findCommitsInLog()
}

func (g *group) killCoordinator(whileAway func()) {
	node, err := g.cluster.Coordinator(g.ctx, g.name)
	if g.check(err); !g.ok() {
		return
	}
	g.amidLoad(time.Second, func() { cluster.Kill(node) })
	whileAway()
	g.check(cluster.Start(g.ctx, node))
	g.check(g.cluster.Settle(g.ctx, g.topic, cluster.OffsetsTopic))
}

// amidLoad causes a fault after some load, which ends just after it.
func (g *group) amidLoad(before time.Duration, fault func()) {
	var failing sync.WaitGroup
	failing.Go(func() {
		if g.pause(before); g.ok() {
			fault()
		}
	})
	g.load(before + 50*time.Millisecond)
	failing.Wait()
}

// load writes without a pause, and keeps checking the commits.
func (g *group) load(duration time.Duration) {
	end := time.Now().Add(duration)
	var checking sync.WaitGroup
	checking.Go(func() {
		for ; g.ok() && time.Now().Before(end); g.pause(20 * time.Millisecond) {
			// There is no answer while the coordinator is away.
			_ = g.checkCommits()
		}
	})
	for g.ok() && time.Now().Before(end) {
		g.write(0)
	}
	checking.Wait()
}

// checkCommits fails the case if the coordinator lacks an acknowledged commit. Its error is that of asking.
func (g *group) checkCommits() error {
	acknowledged := map[string]int64{}
	g.read(func(l *ledger) {
		for _, m := range g.members {
			// librdkafka retries asynchronous commits in any order, so an older one may overwrite a newer one.
			if m.Client != rdkafka || m.Commit != "async" {
				for _, partition := range l.owned(m.id) {
					if offsets := l.committed[partition]; len(offsets) > 0 {
						acknowledged[partition] = slices.Max(offsets)
					}
				}
			}
		}
	})
	stored, err := g.cluster.Committed(g.ctx, g.name, g.topic)
	for _, p := range g.logs {
		want := acknowledged[p.String()]
		g.expect(err != nil || stored[p.number] >= want, "%v was committed at %d and reads back %d", p, want, stored[p.number])
	}
	return err
}

// findCommitsInLog fails unless the offsets topic holds every commit that was acknowledged, also those overwritten.
func (g *group) findCommitsInLog() {
	var acknowledged map[string][]int64
	g.read(func(l *ledger) { acknowledged = maps.Clone(l.committed) })
	shard, end := g.shard()
	logged := map[string][]int64{}
	_, err := g.cluster.Read(g.ctx, cluster.OffsetsTopic, cluster.Offsets{shard: end}, func(record *kgo.Record) {
		// In every version, a commit's value starts with that version and the offset.
		var key kmsg.OffsetCommitKey
		if key.ReadFrom(record.Key) == nil && key.Version == 1 && key.Group == g.name && len(record.Value) >= 10 {
			partition := fmt.Sprintf("%s/%d", key.Topic, key.Partition)
			logged[partition] = append(logged[partition], int64(binary.BigEndian.Uint64(record.Value[2:])))
		}
	})
	g.check(err)
	for partition, offsets := range acknowledged {
		for _, offset := range offsets {
			g.expect(slices.Contains(logged[partition], offset), "the commit of %s at %d is not in the log", partition, offset)
		}
	}
}

// shard returns the group's partition of the offsets topic, and that partition's end.
func (g *group) shard() (int32, int64) {
	ends, err := g.cluster.EndOffsets(g.ctx, cluster.OffsetsTopic)
	g.check(err)
	shard := int32(cluster.ShardOf(g.name, max(1, len(ends))))
	return shard, ends[shard]
}
