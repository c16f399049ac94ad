package scenario

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"

	"loglane/harness/cluster"
)

// CrashNames lists what Crash can run.
var CrashNames = []string{"all-at-once", "rolling", "purge"}

// Crash runs the named ways to lose nodes under load, each on a new cluster.
func Crash(ctx context.Context, options cluster.Options, names []string, records int64, rounds int) error {
	for _, name := range names {
		log.Printf("crash: %s", name)
		var err error
		switch name {
		case "all-at-once":
			err = killAll(ctx, options, records, rounds)
		case "rolling":
			err = rollingRestart(ctx, options, records)
		case "purge":
			err = awayPastPurge(ctx, options, records)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// killAll kills every node at the same moment, round after round.
func killAll(ctx context.Context, options cluster.Options, records int64, rounds int) error {
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		_, err := underTraffic(ctx, c, franzGo, 1024, func(p *paced) error {
			for range rounds {
				if err := p.awaitCommit(ctx); err != nil {
					return err
				}
				err := p.burst(ctx, records/int64(rounds)+1, func() error {
					kill(c.Nodes...)
					return cluster.Start(ctx, c.Nodes...)
				})
				if err != nil {
					return err
				}
			}
			return p.settle(ctx)
		})
		return err
	})
}

// rollingRestart sends each node SIGTERM in turn. It must exit 0, and lead its partitions again when it is back.
func rollingRestart(ctx context.Context, options cluster.Options, records int64) error {
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		_, err := underTraffic(ctx, c, franzGo, 1024, func(p *paced) error {
			return p.restartEach(ctx, records, func(node *cluster.Node) error {
				log.Printf("SIGTERM %v", node)
				return node.Terminate(ctx)
			})
		})
		return err
	})
}

// awayPastPurge keeps the group's coordinator away until the others have purged the Raft entries that it lacks.
// Back as leader and coordinator, it must serve records and offsets that it has only ever pulled.
func awayPastPurge(ctx context.Context, options cluster.Options, records int64) error {
	if options.System == cluster.Loglane {
		options = options.With("raft.log.retention.bytes=1048576")
	}
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		var absent *cluster.Node
		t, err := underTraffic(ctx, c, franzGo, 1024, func(p *paced) (err error) {
			if absent, err = c.Coordinator(ctx, p.group); err != nil {
				return err
			}
			return p.burst(ctx, records, func() error {
				kill(absent)
				return nil
			})
		})
		if err != nil {
			return err
		}
		others := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *cluster.Node) bool { return n == absent })
		if err := cluster.Start(ctx, absent); err != nil {
			return err
		}
		if err := c.Settle(ctx, t.topic, cluster.OffsetsTopic); err != nil {
			return err
		}
		if text, err := absent.Log(); c.System == cluster.Loglane && !strings.Contains(text, "catching up by transfer") {
			return errors.Join(fmt.Errorf("%v caught up from the Raft log, so nothing was tested", absent), err)
		}
		if _, err := t.verify(ctx); err != nil {
			return fmt.Errorf("with %v back: %w", absent, err)
		}
		// Now every majority includes it.
		for _, other := range others {
			kill(other)
			if _, err := t.verify(ctx); err != nil {
				return fmt.Errorf("with %v back and %v away: %w", absent, other, err)
			}
			if err := cluster.Start(ctx, other); err != nil {
				return err
			}
			if err := c.Settle(ctx, t.topic, cluster.OffsetsTopic); err != nil {
				return err
			}
		}
		log.Printf("ok: %v serves what it missed", absent)
		return nil
	})
}
