package apps

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// A service gets 500 inputs a second.
const feedInterval, inputsPerFeed = 20 * time.Millisecond, 10

// service is a Java application of two instances in the group of the test's name, with one output record for each input.
type service struct {
	*test
	// command gives an instance's command line, for a directory that is its own.
	command func(index int, dir string) ([]string, error)
	// feed gives it the inputs with these numbers.
	feed       func(ctx context.Context, from, to int64) error
	output     string
	newChecker func() checker

	instances [2]*cluster.Process
	// fed counts the inputs, and done the committed outputs that a consumer has read along.
	fed, done atomic.Int64
}

// run starts the instances, calls deploy, and feeds them through the kills. Then it judges the output and calls inspect.
func (s *service) run(ctx context.Context, deploy, inspect func(context.Context) error) (aborted int64, err error) {
	defer s.kill(0, 1)
	if err := errors.Join(s.start(0, 1), s.awaitBoth(ctx)); err != nil {
		return 0, err
	}
	if err := deploy(ctx); err != nil {
		return 0, err
	}
	defer s.background(ctx, s.readAlong)()
	stopFeeding := s.background(ctx, func(stopped context.Context) error {
		for wait.Sleep(stopped, feedInterval) == nil {
			// A write that was cut short would have an unknown outcome.
			if err := s.feed(ctx, s.fed.Load(), s.fed.Load()+inputsPerFeed); err != nil {
				return err
			}
			s.fed.Add(inputsPerFeed)
		}
		return nil
	})
	defer func() {
		// The feed may be waiting for nodes that will not come back.
		if err != nil {
			s.Fail(fmt.Errorf("%s: %w", s.name, err))
		}
		stopFeeding()
	}()
	for range s.rounds {
		for _, step := range s.kills() {
			if err := s.take(ctx, step); err != nil {
				return 0, fmt.Errorf("%s: %w", step.name, err)
			}
		}
	}
	stopFeeding()
	if err := wait.Count(ctx, "committed outputs", s.done.Load, s.fed.Load()); err != nil {
		return 0, err
	}
	if err := inspect(ctx); err != nil {
		return 0, err
	}
	return s.verify(ctx, s.output, s.newChecker(), s.fed.Load())
}

type step struct {
	name string
	run  func(context.Context) error
}

func (s *service) kills() (steps []step) {
	add := func(name string, run func(context.Context) error) { steps = append(steps, step{name, run}) }
	restart := func(ctx context.Context, nodes ...*cluster.Node) error {
		if err := cluster.Start(ctx, nodes...); err != nil {
			return err
		}
		return s.Settle(ctx, s.output, cluster.OffsetsTopic, cluster.TransactionsTopic)
	}
	add("both instances run", s.awaitBoth)
	for _, node := range s.Nodes {
		add("kill "+node.String(), func(context.Context) error {
			cluster.Kill(node)
			return nil
		})
		add("start "+node.String(), func(ctx context.Context) error { return restart(ctx, node) })
	}
	add("kill instance 0, whose work moves to the other", func(context.Context) error {
		s.kill(0)
		return nil
	})
	add("kill instance 1 too, and start both", func(ctx context.Context) error {
		s.kill(1)
		return errors.Join(s.start(0, 1), s.awaitBoth(ctx))
	})
	add("kill all nodes and instance 0, which loses its disk, and start them", func(ctx context.Context) error {
		cluster.Kill(s.Nodes...)
		s.kill(0)
		return errors.Join(os.RemoveAll(s.dir(0)), restart(ctx, s.Nodes...), s.start(0), s.awaitBoth(ctx))
	})
	return steps
}

// take takes a step, and waits for the output of all the input so far and of some that comes after it.
func (s *service) take(ctx context.Context, step step) error {
	// The last step ended just after a commit.
	if err := wait.Sleep(ctx, rand.N(time.Second)); err != nil {
		return err
	}
	started := time.Now()
	if err := step.run(ctx); err != nil {
		return err
	}
	if err := wait.Count(ctx, "committed outputs", s.done.Load, s.fed.Load()+10*inputsPerFeed); err != nil {
		return err
	}
	log.Printf("  %s: caught up after %.1f s", step.name, time.Since(started).Seconds())
	return nil
}

func (s *service) instance(index int) string { return fmt.Sprintf("%s-instance-%d", s.name, index) }

func (s *service) dir(index int) string { return filepath.Join(s.Dir, s.instance(index)) }

func (s *service) start(indexes ...int) error {
	for _, index := range indexes {
		if err := os.MkdirAll(s.dir(index), 0o700); err != nil {
			return err
		}
		command, err := s.command(index, s.dir(index))
		if err != nil {
			return err
		}
		// A killed JVM leaves its unpacked libraries behind.
		arguments := slices.Concat([]string{"-Djava.io.tmpdir=" + s.dir(index)}, command[1:])
		if s.instances[index], err = s.Spawn(s.instance(index), exec.Command(command[0], arguments...)); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) kill(indexes ...int) {
	for _, index := range indexes {
		if s.instances[index] != nil {
			s.instances[index].Kill()
		}
	}
}

// awaitBoth waits until the group is stable with two members.
func (s *service) awaitBoth(ctx context.Context) error {
	client, err := s.Client(cluster.Eager(100 * time.Millisecond)...)
	if err != nil {
		return err
	}
	defer client.Close()
	return wait.Until(ctx, "both instances to be in their group", func(ctx context.Context) error {
		described, err := kadm.NewClient(client).DescribeGroups(ctx, s.name)
		if group := described[s.name]; err == nil && (group.State != "Stable" || len(group.Members) != len(s.instances)) {
			err = fmt.Errorf("it is %q with %d members", group.State, len(group.Members))
		}
		return err
	})
}

// readAlong judges the output as it comes, so that a record that is visible only for a while is caught too.
func (s *service) readAlong(ctx context.Context) error {
	client, err := s.Client(append(cluster.Eager(100*time.Millisecond), kgo.ConsumeTopics(s.output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	if err != nil {
		return err
	}
	defer client.Close()
	check := s.newChecker()
	for ctx.Err() == nil {
		// The client reports nodes that are down, and goes on. If it does not, the wait for outputs fails.
		for record := range client.PollFetches(ctx).RecordsAll() {
			if err := check.see(string(record.Key), string(record.Value)); err != nil {
				return fmt.Errorf("at offset %d of %s/%d: %w", record.Offset, s.output, record.Partition, err)
			}
			s.done.Add(1)
		}
	}
	return nil
}

// background runs a task until the returned function is called, which waits for it. Its failure ends the run.
func (s *service) background(ctx context.Context, task func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := task(ctx); err != nil {
			s.Fail(fmt.Errorf("%s: %w", s.name, err))
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
