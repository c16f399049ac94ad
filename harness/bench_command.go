package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"loglane/harness/bench"
	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/report"
)

const bothSystems cluster.System = "both"

// quickFlags are what --quick stands for. A flag that is given wins over it.
var quickFlags = map[string]string{"window": "1s", "windows": "3", "warm-up": "0s", "backlog": "0.25"}

func runBench(ctx context.Context, args []string) error {
	options, err := parseBench(args)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(options.Output), 0o755); err != nil {
		return err
	}
	// The client shares its cores with the brokers, and has memory to spare.
	debug.SetGCPercent(400)
	results, err := bench.Run(ctx, options)
	if len(results.Results) > 0 {
		fmt.Print(results.Markdown())
		log.Printf("saved as %s", options.Output)
	}
	return err
}

func parseBench(args []string) (o bench.Options, err error) {
	line := newCommandLine("bench", bothSystems)
	quick := line.Bool("quick", false, "three windows of a second, a quarter of the backlogs and no warm-up: for tuning Loglane")
	line.StringVar(&o.Output, "output", time.Now().Format("target/bench/20060102-150405.json"), "the JSON `file` of the results")
	line.count(&o.Windows, "windows", 5, "the `number` of windows, after one of lead-in")
	line.DurationVar(&o.Window, "window", 3*time.Second, "the length of a window; the untuned rows and curve take half")
	var windowMB int
	line.count(&windowMB, "window-mb", 1500, "end a window after this `number` of MB; a row needs up to 25 times that of disk")
	line.DurationVar(&o.WarmUp, "warm-up", 180*time.Second, "the longest that Kafka is warmed for its first row; later rows get a part of it, and transactions three times as much")
	line.Float64Var(&o.Backlog, "backlog", 1, "a `factor` on the size of catch-up's backlogs")
	line.count(&o.RecordBytes, "record-bytes", 0, "the `number` of bytes in a value, in place of each row's own")
	line.count(&o.Partitions, "partitions", 0, "the `number` of partitions, in place of each row's own")
	line.Func("codec", fmt.Sprint("compress with the `codec`, one of ", clients.Codecs), func(name string) error {
		o.Codec = name
		_, err := clients.FranzCodec(name)
		return err
	})
	o.Rows = line.parse(args, bench.RowNames()...)

	if *quick {
		line.Visit(func(given *flag.Flag) { delete(quickFlags, given.Name) })
		for name, value := range quickFlags {
			err = errors.Join(err, line.Set(name, value))
		}
	}
	o.Cluster, o.Systems, o.WindowBytes = line.cluster, []cluster.System{line.cluster.System}, int64(windowMB)*1e6
	switch line.cluster.System {
	case bothSystems:
		o.Systems = []cluster.System{cluster.Loglane, cluster.Kafka}
	case cluster.Loglane, cluster.Kafka:
	default:
		return o, fmt.Errorf("unknown system %q: use loglane, kafka or both", line.cluster.System)
	}
	if o.RecordBytes != 0 && o.RecordBytes < bench.MinRecordBytes {
		return o, fmt.Errorf("--record-bytes must be at least %d", bench.MinRecordBytes)
	}
	if o.Window <= 0 || o.Backlog < 0.001 {
		return o, errors.New("--window must be above 0, and --backlog at least 0.001")
	}
	return o, err
}

func runReport(_ context.Context, args []string) error {
	line := flag.NewFlagSet("report", flag.ExitOnError)
	plot := line.String("plot", "", "also draw the row curve in this SVG `file`")
	var merged report.Report
	for line.Parse(args); line.NArg() > 0; line.Parse(line.Args()[1:]) {
		if err := merged.Merge(line.Arg(0)); err != nil {
			return err
		}
	}
	if len(merged.Results) == 0 {
		return errors.New("usage: harness report [--plot SVG] FILE...; a row in a later file replaces the same row in an earlier one")
	}
	fmt.Print(merged.Markdown())
	if *plot == "" {
		return nil
	}
	return merged.Plot(*plot)
}
