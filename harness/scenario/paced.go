package scenario

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync/atomic"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/history"
	"loglane/harness/wait"
)

const (
	// feedTick is how often the producer is given records. Between bursts it gets a trickle.
	feedTick = 5 * time.Millisecond
	// burstTicks is how many ticks a burst is spread over, if the client keeps up.
	burstTicks = 400
	// No client's buffer is full with maxOutstanding records and maxStep more, so feeding one never blocks for long.
	maxOutstanding, maxStep = 20_000, 2_000
)

// paced is traffic that never stops, with bursts timed so that each fault lands in the middle of one.
type paced struct {
	*traffic
	// trickle is how many records each tick has between bursts, if more than one.
	trickle atomic.Int64
	// A burst is fed at step records a tick until goal records have been sent.
	goal, step atomic.Int64
	// fed holds the time at which each record was given to the producer.
	fed []time.Time
	// steady is when the clients had all started.
	steady    time.Time
	tolerated history.Tolerated
}

// underTraffic runs faults while a client produces and a group consumes, then checks the history.
func underTraffic(ctx context.Context, c *cluster.Cluster, client client, valueBytes int, faults func(*paced) error) (*paced, error) {
	t, err := newTraffic(ctx, c, client, valueBytes)
	if err != nil {
		return nil, err
	}
	defer t.close()
	p := &paced{traffic: t}
	if err := p.run(ctx, faults); err != nil {
		return nil, fmt.Errorf("%v: %w", client, err)
	}
	if p.tolerated, err = t.verify(ctx); err != nil {
		return nil, fmt.Errorf("%v: %w", client, err)
	}
	log.Printf("ok: %v: %d records, %d polls of committed offsets, slowest acknowledgement %v, %+v",
		client, t.history.Sent, len(t.history.Commits), p.slowestAck().Round(time.Millisecond), p.tolerated)
	return p, nil
}

func (p *paced) run(ctx context.Context, faults func(*paced) error) error {
	if err := p.startMembers(ctx); err != nil {
		return err
	}
	if err := p.startProducer(ctx, p.client.settings...); err != nil {
		return err
	}
	stopFeeding := background(ctx, p.feed)
	defer stopFeeding()
	for _, member := range p.members {
		if err := wait.Count(ctx, "each member's first record", member.count.Load, 1); err != nil {
			return err
		}
	}
	p.steady = time.Now()
	if err := faults(p); err != nil {
		return err
	}
	stopFeeding()
	if err := p.finishProducer(ctx); err != nil {
		return err
	}
	return p.finishMembers(ctx)
}

func (p *paced) feed(ctx context.Context) {
	for wait.Sleep(ctx, feedTick) == nil {
		sent := p.sent.Load()
		if sent-p.producer.count.Load() > maxOutstanding {
			continue
		}
		count := max(1, p.trickle.Load(), min(p.step.Load(), p.goal.Load()-sent))
		p.fed = append(p.fed, slices.Repeat([]time.Time{time.Now()}, int(count))...)
		if err := p.send(sent + count); err != nil {
			p.cluster.Fail(err)
			return
		}
	}
}

// slowestAck returns the longest that any record waited for its acknowledgement. The history must have been checked.
func (p *paced) slowestAck() (slowest time.Duration) {
	for i, record := range p.producer.records {
		if fed := p.fed[record.ID]; fed.After(p.steady) {
			slowest = max(slowest, p.producer.arrivals[i].Sub(fed))
		}
	}
	return slowest
}

// burst feeds records quickly, calls midway when half have been fed, and returns when all are acknowledged.
func (p *paced) burst(ctx context.Context, records int64, midway func() error) error {
	goal := p.sent.Load() + records
	p.step.Store(min(records/burstTicks+1, maxStep))
	p.goal.Store(goal)
	if err := wait.Count(ctx, "records fed", p.sent.Load, goal-records/2); err != nil {
		return err
	}
	if err := midway(); err != nil {
		return err
	}
	return wait.Count(ctx, "records acknowledged", p.producer.count.Load, goal)
}

// awaitCommit waits for the group to commit something new, so that the next fault has a commit to lose.
func (p *paced) awaitCommit(ctx context.Context) error {
	return wait.Count(ctx, "committed offsets", p.committed.Load, p.committed.Load()+1)
}

func (p *paced) settle(ctx context.Context) error {
	return p.cluster.Settle(ctx, p.topic, cluster.OffsetsTopic)
}

// restartEach stops each node in turn in the middle of one burst, and starts it in the middle of the next.
// So the first burst must be acknowledged while the node is away.
func (p *paced) restartEach(ctx context.Context, records int64, stop func(*cluster.Node) error) error {
	share := records/int64(2*len(p.cluster.Nodes)) + 1
	for _, node := range p.cluster.Nodes {
		if err := p.awaitCommit(ctx); err != nil {
			return err
		}
		if err := p.burst(ctx, share, func() error { return stop(node) }); err != nil {
			return err
		}
		if err := p.burst(ctx, share, func() error { return cluster.Start(ctx, node) }); err != nil {
			return err
		}
		if err := p.settle(ctx); err != nil {
			return err
		}
	}
	return nil
}

func kill(nodes ...*cluster.Node) {
	log.Printf("kill -9 %v", nodes)
	cluster.Kill(nodes...)
}
