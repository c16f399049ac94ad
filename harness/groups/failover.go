package groups

import (
	"maps"
	"sync"
	"time"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

// failover kills the coordinator twice, while two members of each client consume and commit.
func failover(g *group, cast []clients.Member) {
	cast = g.withShortSessions(cast)
	g.joinAll(with(cast, func(m *clients.Member) { m.Commit = "sync" }))
	g.joinAll(with(cast, func(m *clients.Member) { m.Commit = "async" }))
	g.settle()
	g.untilLedger("a commit for each partition", func(l *ledger) error {
		return unless(len(l.committed) == len(g.logs), "there are %v", l.committed)
	})
	g.undisturbed(g.members, func() {
		// The node stays away for longer than a session, so a member that is not heard from would be dropped.
		g.killCoordinator(func() { g.load(shortSession + time.Second) })
		// With no load after the kill, no later commit can cover up for a lost one.
		g.killCoordinator(func() { g.until("the committed offsets", g.checkCommits) })
		g.settle()
		g.awaitCommits()
	})
}

func (g *group) killCoordinator(whileAway func()) {
	node, err := g.cluster.Coordinator(g.ctx, g.name)
	if g.check(err); !g.ok() {
		return
	}
	var killing sync.WaitGroup
	killing.Go(func() {
		g.pause(time.Second)
		cluster.Kill(node)
	})
	g.load(time.Second + 50*time.Millisecond)
	killing.Wait()
	whileAway()
	g.check(cluster.Start(g.ctx, node))
	g.check(g.cluster.Settle(g.ctx, g.topic, cluster.OffsetsTopic))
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
	var acknowledged map[string]int64
	g.read(func(l *ledger) { acknowledged = maps.Clone(l.committed) })
	stored, err := g.cluster.Committed(g.ctx, g.name, g.topic)
	for _, p := range g.logs {
		want := acknowledged[p.String()]
		g.expect(err != nil || stored[p.number] >= want, "%v was committed at %d and reads back %d", p, want, stored[p.number])
	}
	return err
}
