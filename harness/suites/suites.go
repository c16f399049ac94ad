// Package suites runs tests that others wrote for Kafka, and judges Loglane by what Apache Kafka does in them.
// docs/compatibility.md describes the command.
package suites

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/tools"
)

const (
	librdkafkaClassic  = "librdkafka-classic"
	librdkafkaConsumer = "librdkafka-consumer"
	kgoSuite           = "kgo"
	kadmSuite          = "kadm"
)

const noAutoCreate = "auto.create.topics.enable=false"

// Names are those of the suites.
var Names = []string{librdkafkaClassic, librdkafkaConsumer, kgoSuite, kadmSuite}

// Options choose the tests and the system.
type Options struct {
	Cluster cluster.Options
	Suites  []string
	// Only, if not nil, must match a test's name.
	Only *regexp.Regexp
	// Failed leaves out the tests whose last result on the system was good.
	Failed   bool
	Parallel int
	Attempts int
	Limit    time.Duration
}

type test struct {
	// name starts with the suite's, and a slash.
	name string
	// version changes when the test does, so that an older result is not taken for it.
	version string
	// setting is a broker setting that the test needs, if any.
	setting string
	run     func(ctx context.Context, c *cluster.Cluster, output *os.File) result
}

// Run runs the chosen tests. On Loglane it fails if one does worse than on Kafka, which runs only those whose
// result is needed and not yet known.
func Run(ctx context.Context, o Options) error {
	if system := o.Cluster.System; system != cluster.Loglane && system != cluster.Kafka {
		return fmt.Errorf("unknown system %q: use loglane or kafka", system)
	}
	// Everything is fetched here, while there is still a network.
	jars, err := tools.KafkaClassPath(ctx)
	if err != nil {
		return err
	}
	tests, err := catalog(ctx, o, jars)
	if err != nil {
		return err
	}
	if inside, err := isolate(ctx); !inside || err != nil {
		return err
	}
	book, err := openBook(jars)
	if err != nil {
		return err
	}

	due := where(tests, func(t test) bool {
		return !isLeftOut(t.name) && (!o.Failed || !book.isGood(o.Cluster.System, t))
	})
	if err := runOn(ctx, o, o.Cluster.System, due, book); err != nil {
		return err
	}
	if o.Cluster.System == cluster.Loglane {
		unknown := where(tests, func(t test) bool { return !isLeftOut(t.name) && book.awaitsKafka(t) })
		if err := runOn(ctx, o, cluster.Kafka, unknown, book); err != nil {
			return err
		}
	}
	return book.report(o.Cluster.System, tests)
}

func catalog(ctx context.Context, o Options, jars string) (tests []test, err error) {
	for _, suite := range o.Suites {
		var more []test
		switch suite {
		case librdkafkaClassic:
			more, err = librdkafkaTests(ctx, suite, "classic", jars)
		case librdkafkaConsumer:
			more, err = librdkafkaTests(ctx, suite, "consumer", jars)
		case kgoSuite:
			more, err = kgoTests(ctx)
		case kadmSuite:
			more = kadmTests()
		}
		if err != nil {
			return nil, err
		}
		tests = append(tests, more...)
	}
	if tests = where(tests, func(t test) bool { return o.Only == nil || o.Only.MatchString(t.name) }); len(tests) == 0 {
		return nil, fmt.Errorf("no test's name matches %q", o.Only)
	}
	return tests, nil
}

func where(tests []test, keep func(test) bool) []test {
	return slices.DeleteFunc(slices.Clone(tests), func(t test) bool { return !keep(t) })
}

// runOn runs the tests on a cluster for each setting that some of them need, side by side.
func runOn(ctx context.Context, o Options, system cluster.System, tests []test, book book) error {
	shares := map[string][]test{}
	for _, t := range tests {
		setting := t.setting
		if system == cluster.Loglane {
			setting = cmp.Or(setting, settingFor(t.name))
		}
		shares[setting] = append(shares[setting], t)
	}
	errs := make(chan error)
	for setting, share := range shares {
		log.Printf("%d tests on %s %s", len(share), system, setting)
		go func() {
			errs <- cluster.Run(ctx, clusterFor(o.Cluster, system, setting), func(ctx context.Context, c *cluster.Cluster) error {
				return runRounds(ctx, o, c, share, book)
			})
		}()
	}
	var err error
	for range shares {
		err = errors.Join(err, <-errs)
	}
	return err
}

func clusterFor(o cluster.Options, system cluster.System, setting string) cluster.Options {
	if o.System != system {
		// What was set on the command line is for the system under test.
		o.System, o.Settings = system, nil
	}
	o.Racks, o.LightJVM = true, true
	o = o.With(strings.Fields(setting)...).With("num.partitions=4", "allow.everyone.if.no.acl.found=true",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer")
	if system == cluster.Kafka {
		return o.With(controllerLogins...)
	}
	return o
}

// Under ACLs, Kafka's controllers can form a quorum only as super users. The tests' clients must not be any, so the
// controllers' listener alone has logins.
var controllerLogins = []string{
	"super.users=User:controller",
	"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
	"sasl.mechanism.controller.protocol=PLAIN",
	"listener.name.controller.sasl.enabled.mechanisms=PLAIN",
	"listener.name.controller.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required " +
		`username="controller" password="test" user_controller="test";`,
}

// runRounds repeats the tests that fail, fewer at once: many have deadlines that a busy machine misses.
func runRounds(ctx context.Context, o Options, c *cluster.Cluster, tests []test, book book) error {
	// Kafka is slow to make the offsets topic, and the first tests of groups would time out.
	if _, err := c.Coordinator(ctx, "any"); err != nil {
		return err
	}
	took := map[string]float64{}
	for _, t := range tests {
		took[t.name] = book.seconds(t)
	}
	slices.SortStableFunc(tests, func(a, b test) int { return cmp.Compare(took[b.name], took[a.name]) })

	for attempt, parallel := 1, o.Parallel; attempt <= o.Attempts; attempt, parallel = attempt+1, (parallel+1)/2 {
		var running sync.WaitGroup
		slots := make(chan struct{}, parallel)
		for _, t := range tests {
			if slots <- struct{}{}; ctx.Err() != nil {
				break
			}
			running.Go(func() {
				defer func() { <-slots }()
				if err := runOne(ctx, c, t, attempt, o.Limit, book); err != nil {
					c.Fail(err)
				}
			})
		}
		if running.Wait(); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		tests = where(tests, func(t test) bool { return book.read(c.System, t).Outcome == failed })
	}
	return nil
}

func runOne(ctx context.Context, c *cluster.Cluster, t test, attempt int, limit time.Duration, book book) error {
	output, err := book.createLog(c.System, t, attempt)
	if err != nil {
		return err
	}
	defer output.Close()
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	start := time.Now()
	r := t.run(bounded, c, output)
	if ctx.Err() != nil {
		return nil
	}
	if bounded.Err() != nil {
		r = failure("still running after %v", limit)
	}
	r.Attempt, r.Seconds = attempt, time.Since(start).Seconds()
	log.Printf("%s: %s %v", c.System, t.name, r)
	return book.write(c.System, t, r)
}
