package groups

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"loglane/harness/clients"
)

func joinAndLeave(g *group, cast []clients.Member) {
	var members []*member
	for _, config := range cast {
		members = append(members, g.join(config))
		g.settle()
	}
	g.expectProtocol(cast[0].Protocol, cast[0].Assignor)
	for _, m := range members[:2] {
		g.leave(m)
		g.settle()
	}
}

// crash kills one member of each client, and leaves one of each alive.
func crash(g *group, cast []clients.Member) {
	cast = g.withSessions(shortSession, cast)
	g.joinAll(cast)
	var victims []*member
	for _, config := range cast {
		victims = append(victims, g.start(&member{Member: config, subscription: g.topic}, true))
	}
	g.settle()
	if !g.ok() {
		return
	}
	for _, m := range victims {
		m.host.Kill()
		// Through the pipe, so as to come after the member's own events.
		_, err := fmt.Fprintln(g.hosts.events, m.id, "closed")
		g.check(err)
		g.forget(m)
	}
	g.settle()
}

// pollTimeout stalls two members until the third owns everything, and then lets them come back.
func pollTimeout(g *group, cast []clients.Member) {
	// librdkafka wants this to be at least the session timeout.
	members := g.joinAll(with(g.withSessions(shortSession, cast), func(m *clients.Member) { m.MaxPoll = shortSession }))
	g.settle()
	for _, m := range members[:2] {
		g.order(m, "stall")
		g.forget(m)
	}
	// A stalled member runs no callback. It has stopped polling well before its partitions may move.
	g.pause(shortSession / 2)
	g.read(func(l *ledger) {
		for _, m := range members[:2] {
			l.stall(m.id)
		}
	})
	g.settle()
	for _, m := range members[:2] {
		g.order(m, "resume")
		g.members = append(g.members, m)
	}
	g.settle()
}

// staticRestart restarts each member, which must get its partitions back without any other noticing.
func staticRestart(g *group, cast []clients.Member) {
	members := g.joinAll(with(cast, func(m *clients.Member) { m.Instance = "instance-" + m.Client }))
	g.settle()
	for i, old := range members {
		var owned []string
		g.read(func(l *ledger) { owned = l.owned(old.id) })
		g.undisturbed(slices.Delete(slices.Clone(members), i, i+1), func() {
			g.leave(old)
			members[i] = g.join(old.Member)
			g.settle()
		})
		g.read(func(l *ledger) {
			g.expect(slices.Equal(l.owned(members[i].id), owned), "%s did not get %v back", members[i].id, owned)
		})
	}
}

// regex subscribes by a pattern, and then makes another topic that matches.
func regex(g *group, cast []clients.Member) {
	g.addTopic(g.name + ".out")
	for _, config := range cast {
		// On the classic protocol it is the client that matches, against the topics it knows.
		config.MetadataAge = time.Second
		g.start(&member{Member: config, subscription: "^" + regexp.QuoteMeta(g.name) + `\.in.*`}, false)
	}
	g.settle()
	g.addTopic(g.name + ".in")
	g.settle()
}

// changeSubscription moves each member in turn to another topic, and then has each unsubscribe.
func changeSubscription(g *group, cast []clients.Member) {
	other := g.addTopic(g.name + ".other")
	members := g.joinAll(with(cast, func(m *clients.Member) { m.MetadataAge = time.Second }))
	g.settle()
	for _, m := range members {
		m.subscription = other
		g.order(m, "subscribe "+other)
		g.settle()
	}
	g.start(&member{Member: cast[0], subscription: other}, false)
	for _, m := range members {
		m.subscription = ""
		g.order(m, "unsubscribe")
		g.settle()
	}
}

// roll replaces a classic group's members one at a time with KIP-848 members, and those with classic ones again.
func roll(g *group, cast []clients.Member) {
	members := g.joinAll(cast)
	g.settle()
	upgraded := with(cast, func(m *clients.Member) { m.Protocol, m.Assignor = consumer, "uniform" })
	for step, config := range slices.Concat(upgraded, cast) {
		i := step % len(members)
		g.leave(members[i])
		members[i] = g.join(config)
		g.settle()
		if slices.ContainsFunc(members, func(m *member) bool { return m.Protocol == consumer }) {
			g.expectProtocol(consumer, "")
		} else {
			g.expectProtocol(classic, config.Assignor)
		}
	}
}
