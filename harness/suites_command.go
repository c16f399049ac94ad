package main

import (
	"context"
	"regexp"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/suites"
)

func runSuites(ctx context.Context, args []string) error {
	line := newCommandLine("suites", cluster.Loglane)
	var options suites.Options
	line.Func("only", "run only the tests whose names match this `pattern`", func(pattern string) (err error) {
		options.Only, err = regexp.Compile(pattern)
		return err
	})
	line.BoolVar(&options.Failed, "failed", false, "run only the tests that failed last time, or have not run")
	line.count(&options.Parallel, "parallel", 12, "the `number` of tests that run at once")
	line.count(&options.Attempts, "attempts", 2, "the `number` of times that a test may run before it counts as failed")
	line.DurationVar(&options.Limit, "limit", 15*time.Minute, "how long one test may take")
	options.Suites = line.parse(args, suites.Names...)
	options.Cluster = line.cluster
	return suites.Run(ctx, options)
}
