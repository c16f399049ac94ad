package bench

import (
	"context"
	"sync"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// trouble does something to a node, until end is called.
type trouble func(context.Context, *cluster.Cluster, *cluster.Node) (end func(), err error)

// down stops the node in the orderly way, and leaves it so.
func down(ctx context.Context, _ *cluster.Cluster, node *cluster.Node) (func(), error) {
	return func() {}, node.Terminate(ctx)
}

// A slow node runs for half of the time. Its pauses are too short to cause an election.
const slowPause, slowRun = 50 * time.Millisecond, 50 * time.Millisecond

// slow stops and continues the node's process, again and again.
func slow(ctx context.Context, c *cluster.Cluster, node *cluster.Node) (func(), error) {
	ctx, cancel := context.WithCancel(ctx)
	var pausing sync.WaitGroup
	pausing.Go(func() {
		for wait.Sleep(ctx, slowRun) == nil {
			if err := node.Pause(ctx, slowPause); err != nil && ctx.Err() == nil {
				c.Fail(err)
			}
		}
	})
	return func() {
		cancel()
		pausing.Wait()
	}, nil
}
