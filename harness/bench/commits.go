package bench

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"loglane/harness/cluster"
)

const committingGroups = 200

// commits measures groups that each commit one offset, wait for the answer and commit the next.
func commits(ctx context.Context, t *trial) error {
	topic, err := t.cluster.CreateTopic(ctx, "bench", 1)
	if err != nil {
		return err
	}
	if _, err := t.cluster.Coordinator(ctx, "any"); err != nil {
		return err
	}
	var members []*member
	for range committingGroups {
		m, err := joinToCommit(t.cluster, t.cluster.Name("group"), topic)
		if err != nil {
			return err
		}
		defer m.Close()
		members = append(members, m)
	}
	for _, m := range members {
		if err := m.awaitAssignment(ctx); err != nil {
			return err
		}
	}

	var done atomic.Int64
	var stopping atomic.Bool
	var committing sync.WaitGroup
	for _, m := range members {
		committing.Go(func() {
			for ; !stopping.Load(); done.Add(1) {
				if err := m.commitNext(ctx); err != nil {
					t.cluster.Fail(fmt.Errorf("commit in %s: %w", m.group, err))
					return
				}
			}
		})
	}
	err = measureCommits(ctx, t, done.Load)
	stopping.Store(true)
	committing.Wait()
	for _, m := range members {
		if err == nil {
			err = m.readBack(ctx, t.cluster)
		}
	}
	return err
}

func measureCommits(ctx context.Context, t *trial, progress func() int64) error {
	return t.guard(ctx, cluster.OffsetsTopic, func() error {
		boundaries, err := t.windows(ctx, t.newWarmUp(), progress, 0)
		for _, window := range between(boundaries) {
			t.Record("commits/s", window.rate())
			t.recordCPU(window, "µs/commit", 1e6)
		}
		return err
	})
}
