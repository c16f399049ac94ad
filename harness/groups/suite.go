// Package groups tests consumer groups with real clients: a table of cases, each a story told by some members.
package groups

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

const (
	classic  = cluster.ClassicProtocol
	consumer = cluster.ConsumerProtocol
	java     = clients.Java
	rdkafka  = clients.Librdkafka
	franz    = clients.FranzGo
	grpc     = clients.GRPC
	// casesAtOnce bounds the load, as most cases spend their time waiting for heartbeats and timeouts.
	casesAtOnce = 4
)

// A story is played by a cast of three members.
type story func(g *group, cast []clients.Member)

type testCase struct {
	family, name string
	story        story
	cast         []clients.Member
	// exclusive cases stop nodes, so nothing runs beside them.
	exclusive bool
}

func table() (cases []testCase) {
	add := func(family, variant string, story story, protocol, assignor string, names ...string) {
		var cast []clients.Member
		for i := range 3 {
			cast = append(cast, clients.Member{Client: names[i%len(names)], Protocol: protocol, Assignor: assignor})
		}
		name := strings.Join(strings.Fields(fmt.Sprintln(family, variant, protocol, assignor, strings.Join(names, "+"))), " ")
		cases = append(cases, testCase{family, name, story, cast, family == "failover" || family == "proxy"})
	}
	all := []string{java, rdkafka, franz}
	usual := []struct{ protocol, assignor string }{{classic, "range"}, {consumer, "uniform"}}
	for _, u := range usual {
		add("tools", "", useTools, u.protocol, u.assignor, all...)
		add("crash", "", crash, u.protocol, u.assignor, all...)
		// franz-go has no poll timeout.
		add("poll-timeout", "", pollTimeout, u.protocol, u.assignor, java, rdkafka)
		add("static", "", staticRestart, u.protocol, u.assignor, all...)
		add("regex", "", regex, u.protocol, u.assignor, all...)
		add("subscription", "", changeSubscription, u.protocol, u.assignor, all...)
		add("failover", "", failover, u.protocol, u.assignor, all...)
		for _, client := range all {
			add("grow", "", addPartitions, u.protocol, u.assignor, client)
			for _, mode := range []string{"auto", "sync", "async"} {
				add("commits", mode, commits(mode), u.protocol, u.assignor, client)
			}
			add("reset", "latest", resetLatest, u.protocol, u.assignor, client)
			add("reset", "none", resetNone, u.protocol, u.assignor, client)
			if client != rdkafka {
				add("reset", "by_duration", resetByDuration, u.protocol, u.assignor, client)
			}
		}
	}
	// Each assignor, with the clients that have it.
	for _, a := range []struct {
		protocol, assignor string
		clients            []string
	}{
		{classic, "range", all}, {classic, "roundrobin", all}, {classic, "cooperative-sticky", all},
		{classic, "sticky", []string{java, franz}}, {classic, clients.OwnAssignor, []string{java}},
		{consumer, "uniform", all}, {consumer, "range", all}, {consumer, "roundrobin", []string{java, rdkafka}},
	} {
		for _, client := range a.clients {
			add("alone", "", joinAndLeave, a.protocol, a.assignor, client)
		}
		if len(a.clients) > 1 {
			add("mixed", "", joinAndLeave, a.protocol, a.assignor, a.clients...)
		}
	}
	for _, assignor := range []string{"uniform", "range", "roundrobin"} {
		add("alone", "", joinAndLeave, consumer, assignor, grpc)
		add("doors", "", joinAndLeave, consumer, assignor, java, grpc)
	}
	add("doors", "", joinAndLeave, consumer, "uniform", grpc, rdkafka, franz)
	add("doors", "commits", commits("auto"), consumer, "uniform", java, grpc)
	add("doors", "commits", commits("auto"), consumer, "uniform", grpc, java)
	add("proxy", "", behindProxy, consumer, "uniform", grpc)
	add("roll", "", roll, classic, "range", all...)
	add("roll", "", roll, classic, "cooperative-sticky", java)
	return cases
}

// Names lists the families of cases.
func Names() (names []string) {
	for _, c := range table() {
		if !slices.Contains(names, c.family) {
			names = append(names, c.family)
		}
	}
	return names
}

// suite is what the cases of one run share.
type suite struct {
	cluster   *cluster.Cluster
	hosts     *hosts
	producer  *kgo.Client
	slowSteps atomic.Int64
}

// Run runs those cases of the families whose names contain a text. A case that fails does not stop the others.
func Run(ctx context.Context, options cluster.Options, families []string, text string) error {
	cases := slices.DeleteFunc(table(), func(c testCase) bool {
		lacking := options.System == cluster.Kafka && (strings.Contains(c.name, "consumer roundrobin") || strings.Contains(c.name, grpc))
		return lacking || !slices.Contains(families, c.family) || !strings.Contains(c.name, text)
	})
	if len(cases) == 0 {
		return fmt.Errorf("no case has %q in its name", text)
	}
	options = options.With(fmt.Sprint("group.consumer.min.session.timeout.ms=", shortSession.Milliseconds()))
	// Some cases look for commits that have since been overwritten.
	options = options.With("log.cleaner.min.compaction.lag.ms=3600000")
	if options.System == cluster.Kafka {
		options = options.With("group.consumer.heartbeat.interval.ms=200", "group.consumer.min.heartbeat.interval.ms=200")
	}
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) (err error) {
		s := &suite{cluster: c}
		if _, err := c.Coordinator(ctx, "any"); err != nil {
			return err
		}
		s.producer, err = c.Client(append(cluster.Eager(100*time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
		if err != nil {
			return err
		}
		defer s.producer.Close()
		if s.hosts, err = newHosts(c); err != nil {
			return err
		}
		defer s.hosts.close()
		return s.runAll(ctx, cases)
	})
}

func (s *suite) runAll(ctx context.Context, cases []testCase) error {
	errs := make([]error, len(cases))
	var running sync.WaitGroup
	slots := make(chan struct{}, casesAtOnce)
	for i, c := range cases {
		if !c.exclusive {
			slots <- struct{}{}
			running.Go(func() {
				errs[i] = s.run(ctx, c)
				<-slots
			})
		}
	}
	running.Wait()
	for i, c := range cases {
		if c.exclusive {
			errs[i] = s.run(ctx, c)
		}
	}
	err := errors.Join(append(errs, context.Cause(ctx))...)
	if err == nil {
		log.Printf("all %d cases passed", len(cases))
	}
	return err
}

func (s *suite) run(ctx context.Context, c testCase) error {
	if ctx.Err() != nil {
		return nil
	}
	started := time.Now()
	g := &group{suite: s, name: s.cluster.Name("group"), ledger: newLedger()}
	g.ctx, g.fail = context.WithCancelCause(ctx)
	defer g.fail(nil)
	g.topic = g.addTopic(g.name + ".in")
	c.story(g, c.cast)
	g.leave(g.members...)
	if err := context.Cause(g.ctx); err != nil {
		g.read(func(l *ledger) { log.Printf("FAILED %s: %v\n\t%s", c.name, err, strings.Join(l.story, "\n\t")) })
		return fmt.Errorf("%s: %w", c.name, err)
	}
	log.Printf("ok %s (%.1f s)", c.name, time.Since(started).Seconds())
	return nil
}
