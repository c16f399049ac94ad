// Package wait waits for conditions, with a bound and a reason when the bound is passed.
package wait

import (
	"context"
	"fmt"
	"time"
)

// Patience bounds every wait. It covers Kafka's slowest default, the 45 s session of a group member, twice.
const Patience = 2 * time.Minute

// Until calls check until it returns nil, quickly at first and then ten times a second.
// When patience runs out, the error holds the last reason that check gave.
func Until(ctx context.Context, what string, check func(context.Context) error) error {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 15*time.Second)
		reason := check(attempt)
		cancel()
		if reason == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %v for %s: %w", Patience, what, reason)
		}
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// Count waits until a counter reaches a goal, for as long as it keeps growing.
func Count(ctx context.Context, what string, counter func() int64, goal int64) error {
	last, grew := counter(), time.Now()
	for last < goal {
		if err := Sleep(ctx, 2*time.Millisecond); err != nil {
			return err
		}
		if now := counter(); now > last {
			last, grew = now, time.Now()
		} else if time.Since(grew) > Patience {
			return fmt.Errorf("%s: stuck at %d of %d for %v", what, last, goal, Patience)
		}
	}
	return nil
}

// Sleep lets time pass, unless the context ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
