package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/wait"
)

const (
	partitionsPerTopic = 6
	// A step that takes slowStep may have passed by waiting out the default session timeout. That is right if a stalled
	// coordinator has refused a leave, which no client sends again. More than a few of them in a run are a fault.
	slowStep, mostSlowSteps = 40 * time.Second, 2
)

// group is one case's group, topics and members. The first step that fails ends ctx, and the steps after it do nothing.
type group struct {
	*suite
	ctx         context.Context
	fail        context.CancelCauseFunc
	name, topic string
	members     []*member
	logs        []*partitionLog

	mu     sync.Mutex
	ledger *ledger
}

type member struct {
	clients.Member
	id           string
	host         *host
	subscription string
	// mayFail excuses the member's errors.
	mayFail bool
}

// partitionLog is a partition, and the offsets in it that the group should receive.
type partitionLog struct {
	topic      string
	number     int32
	start, end int64
}

func (p *partitionLog) String() string { return fmt.Sprintf("%s/%d", p.topic, p.number) }

func (m *member) wants(topic string) bool {
	if strings.HasPrefix(m.subscription, "^") {
		return regexp.MustCompile(m.subscription).MatchString(topic)
	}
	return slices.Contains(strings.Split(m.subscription, ","), topic)
}

func (g *group) ok() bool { return g.ctx.Err() == nil }

func (g *group) check(err error) {
	if err != nil {
		g.fail(err)
	}
}

func (g *group) expect(holds bool, format string, args ...any) {
	if !holds {
		g.fail(fmt.Errorf(format, args...))
	}
}

func (g *group) observe(event string) {
	g.read(func(l *ledger) { g.check(l.apply(event)) })
}

func (g *group) read(use func(*ledger)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	use(g.ledger)
}

// until waits for a condition, and gives up at a member's error.
func (g *group) until(what string, condition func() error) {
	for start := time.Now(); g.ok(); g.check(wait.Sleep(g.ctx, 20*time.Millisecond)) {
		g.read(func(l *ledger) {
			for _, m := range g.members {
				g.expect(m.mayFail || l.errors[m.id] == "", "%s: %s", m.id, l.errors[m.id])
			}
		})
		reason := condition()
		took := time.Since(start).Round(time.Second)
		if reason == nil {
			if took >= slowStep {
				g.read(func(l *ledger) {
					log.Printf("waited %v for %s after:\n\t%s", took, what, strings.Join(l.story, "\n\t"))
				})
				g.expect(g.slowSteps.Add(1) <= mostSlowSteps, "waited %v for %s, and other steps were as slow", took, what)
			}
			return
		}
		g.expect(took < wait.Patience, "waited %v for %s: %w", took, what, reason)
	}
}

func (g *group) untilLedger(what string, condition func(*ledger) error) {
	g.until(what, func() (err error) {
		g.read(func(l *ledger) { err = condition(l) })
		return err
	})
}

func (g *group) addTopic(prefix string) string {
	topic, err := g.cluster.CreateTopic(g.ctx, prefix, partitionsPerTopic)
	g.check(err)
	g.addLogs(topic, 0, partitionsPerTopic)
	return topic
}

func (g *group) addLogs(topic string, from, below int32) {
	for number := from; number < below; number++ {
		g.logs = append(g.logs, &partitionLog{topic: topic, number: number})
	}
}

// write adds two records of some age to each partition.
func (g *group) write(age time.Duration) {
	var records []*kgo.Record
	for _, p := range slices.Repeat(g.logs, 2) {
		records = append(records, &kgo.Record{Topic: p.topic, Partition: p.number, Value: []byte("v"), Timestamp: time.Now().Add(-age)})
		p.end++
	}
	if g.ok() {
		g.check(g.producer.ProduceSync(g.ctx, records...).FirstErr())
	}
}

// skipWritten says that the group should receive nothing that has been written so far.
func (g *group) skipWritten() {
	for _, p := range g.logs {
		p.start = p.end
	}
}

func (g *group) join(config clients.Member) *member {
	return g.start(&member{Member: config, subscription: g.topic}, false)
}

func (g *group) joinAll(configs []clients.Member) (members []*member) {
	for _, config := range configs {
		members = append(members, g.join(config))
	}
	return members
}

// start starts a member, in a process of its own if it is to be killed.
func (g *group) start(m *member, ownProcess bool) *member {
	m.id = g.cluster.Name(m.Client + "-" + m.Protocol)
	m.Commit, m.Reset = cmp.Or(m.Commit, "auto"), cmp.Or(m.Reset, "earliest")
	if !g.ok() {
		return m
	}
	var err error
	if m.host, err = g.hosts.get(g.ctx, m.Client, ownProcess); err != nil {
		g.fail(err)
		return m
	}
	g.hosts.groups.Store(m.id, g)
	g.members = append(g.members, m)
	g.order(m, "start "+m.subscription+" "+m.Settings(g.name))
	return m
}

func (g *group) order(m *member, order string) {
	if m.host != nil {
		g.read(func(l *ledger) { l.story = append(l.story, "> "+m.id+" "+order) })
		_, err := fmt.Fprintln(m.host.orders, m.id, order)
		g.check(err)
	}
}

func (g *group) forget(m *member) {
	g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
}

// leave closes members in the ordinary way.
func (g *group) leave(members ...*member) {
	members = slices.Clone(members)
	for _, m := range members {
		g.order(m, "close")
	}
	for _, m := range members {
		g.untilLedger(m.id+" to close", func(l *ledger) error { return unless(l.closed[m.id], "it has not") })
		g.forget(m)
	}
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// settle writes during and after a rebalance, and waits until ownership is even and every record has been received.
func (g *group) settle() {
	g.write(0)
	g.untilLedger("even ownership", g.even)
	g.write(0)
	g.untilLedger("every record", func(l *ledger) error {
		var errs []error
		for _, p := range g.logs {
			if g.wanted(p) {
				errs = append(errs, l.receivedAll(p.String(), p.start, p.end))
			}
		}
		return cmp.Or(g.even(l), cmp.Or(errs...))
	})
}

func (g *group) wanted(p *partitionLog) bool {
	return slices.ContainsFunc(g.members, func(m *member) bool { return m.wants(p.topic) })
}

// even fails unless just the subscribed partitions are owned, by subscribers, and equal subscribers have equal shares.
func (g *group) even(l *ledger) error {
	for _, p := range g.logs {
		owner := l.owners[p.String()]
		rightful := slices.ContainsFunc(g.members, func(m *member) bool { return m.id == owner && m.wants(p.topic) })
		if !rightful && (owner != "" || g.wanted(p)) {
			return fmt.Errorf("the owner of %v is %q", p, owner)
		}
	}
	for _, a := range g.members {
		share := len(l.owned(a.id))
		if a.Assignor == clients.OwnAssignor {
			if share != 0 && share != len(g.logs) {
				return errors.New("the user's assignor was not obeyed")
			}
			continue
		}
		for _, b := range g.members {
			if other := len(l.owned(b.id)); a.subscription == b.subscription && share > other+1 {
				return fmt.Errorf("%s owns %d partitions and %s owns %d", a.id, share, b.id, other)
			}
		}
	}
	return nil
}

// awaitCommits waits until the group has committed the end of its first topic.
func (g *group) awaitCommits() {
	g.until("the commits", func() error {
		committed, err := g.cluster.Committed(g.ctx, g.name, g.topic)
		for _, p := range g.logs[:partitionsPerTopic] {
			err = cmp.Or(err, unless(committed[p.number] == p.end, "%v is committed at %d of %d", p, committed[p.number], p.end))
		}
		return err
	})
}

// expectProtocol checks what the broker says of the group, as a client may fall back without a word.
func (g *group) expectProtocol(protocol, assignor string) {
	g.until("the group's protocol", func() error {
		found, by, err := g.cluster.GroupProtocol(g.ctx, g.name)
		return cmp.Or(err, unless(found == protocol && (by == assignor || assignor == ""), "it is %s with %q", found, by))
	})
}

// undisturbed fails if any of the members has a revoke or lost callback while steps run.
func (g *group) undisturbed(members []*member, steps func()) {
	before := map[string]int{}
	g.read(func(l *ledger) {
		for _, m := range members {
			before[m.id] = l.revocations[m.id]
		}
	})
	steps()
	g.read(func(l *ledger) {
		for id, count := range before {
			g.expect(l.revocations[id] == count, "%s had partitions revoked or lost", id)
		}
	})
}

// shortSession is the least session timeout that a broker allows a classic member by default.
const shortSession = 6 * time.Second

// withSessions gives the group, and members of either protocol, a session timeout.
func (g *group) withSessions(timeout time.Duration, configs []clients.Member) []clients.Member {
	if configs[0].Protocol == cluster.ConsumerProtocol {
		g.check(g.cluster.SetSessionTimeout(g.ctx, g.name, timeout))
	}
	return with(configs, func(m *clients.Member) { m.Session = timeout })
}

func with(configs []clients.Member, change func(*clients.Member)) []clients.Member {
	configs = slices.Clone(configs)
	for i := range configs {
		change(&configs[i])
	}
	return configs
}

// pause lets time pass in which something must not happen.
func (g *group) pause(duration time.Duration) { g.check(wait.Sleep(g.ctx, duration)) }
