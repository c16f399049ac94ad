package groups

import (
	"context"
	"slices"
	"time"

	"loglane/harness/clients"
)

// behindProxy has gRPC members, which know only the proxy's address, lose their streams and their coordinator.
// Then one more hangs in its handler.
func behindProxy(g *group, cast []clients.Member) {
	members := g.joinAll(cast)
	g.settle()
	g.undisturbed(members, func() {
		for range 3 {
			g.breakStreams(g.cluster.CutStreams)
		}
		g.breakStreams(g.cluster.RestartProxy)
		g.killCoordinator(g.settle)
		g.settle()
	})
	g.read(func(l *ledger) {
		roamed := func(m *member) bool { return len(slices.Compact(slices.Clone(l.streams[m.id]))) > 1 }
		g.expect(slices.ContainsFunc(members, roamed), "no member has resumed on another node: %v", l.streams)
	})

	cast[0].MaxPoll = shortSession
	hung := g.join(cast[0])
	g.settle()
	g.undisturbed(members, func() {
		g.order(hung, "stall")
		g.until("the handler to hang", func() (err error) {
			g.write(0)
			g.read(func(l *ledger) { err = unless(l.stalled[hung.id], "it runs") })
			return err
		})
		g.forget(hung)
		g.settle()
	})
	g.order(hung, "resume")
	g.members = append(g.members, hung)
	g.settle()
	g.awaitCommits()
}

// breakStreams breaks every member's stream while records flow, and waits until each has a new one.
func (g *group) breakStreams(cut func(context.Context) error) {
	before := map[string]int{}
	g.read(func(l *ledger) {
		for id, streams := range l.streams {
			before[id] = len(streams)
		}
	})
	g.amidLoad(200*time.Millisecond, func() { g.check(cut(g.ctx)) })
	g.untilLedger("new streams", func(l *ledger) error {
		behind := func(m *member) bool { return len(l.streams[m.id]) == before[m.id] }
		return unless(!slices.ContainsFunc(g.members, behind), "they have had %v", l.streams)
	})
	g.settle()
}
