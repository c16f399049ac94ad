// Package bench measures Loglane and Apache Kafka with one client, by the method of docs/performance.md.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/report"
)

// Options say what to measure and for how long.
type Options struct {
	Cluster cluster.Options
	Systems []cluster.System
	Rows    []string
	// Output is the file that the results are saved in, after each row.
	Output string

	Windows int
	Window  time.Duration
	// WindowBytes ends a window early once it has written this much, before replication.
	WindowBytes int64
	// WarmUp is the longest that Kafka is warmed for a row whose warmShare does not say otherwise.
	WarmUp time.Duration
	// Backlog scales the backlogs of catch-up, and the file that the disk is measured with.
	Backlog float64

	// These replace a row's own values unless they are zero.
	RecordBytes, Partitions int
	Codec                   string
}

// run is one call of Run.
type run struct {
	Options
	report report.Report
	// unsaved is why the last attempt to save the report failed.
	unsaved error
	// diskRate is in bytes a second.
	diskRate float64
}

// Run measures the rows on each system in turn. A row that fails is reported as such, and the rest go on.
func Run(ctx context.Context, options Options) (*report.Report, error) {
	r := &run{Options: options}
	if err := r.measureDisk(); err != nil {
		return &r.report, err
	}
	var errs []error
	for _, system := range options.Systems {
		errs = append(errs, r.measureSystem(ctx, system))
	}
	for _, result := range r.report.Results {
		if result.Failure != "" {
			errs = append(errs, fmt.Errorf("%s on %s: %s", result.Row, result.System, result.Failure))
		}
	}
	return &r.report, errors.Join(append(errs, r.unsaved)...)
}

func (r *run) measureDisk() error {
	dir, err := cluster.MakeRunDir(r.Cluster.Dir)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if r.diskRate, err = machine.DiskRate(dir, int64(r.Backlog*(2<<30))); err != nil {
		return err
	}
	description := fmt.Sprintf("%s, `harness %s`: %s, a disk that writes %.0f MB/s",
		time.Now().Format("2006-01-02 15:04"), strings.Join(os.Args[1:], " "), machine.Describe(), r.diskRate/1e6)
	log.Print(description)
	r.report.Runs = append(r.report.Runs, description)
	return nil
}

func (r *run) measureSystem(ctx context.Context, system cluster.System) error {
	options := r.Cluster
	options.System = system
	pending := slices.DeleteFunc(slices.Clone(rows), func(row row) bool {
		asked := slices.Contains(r.Rows, row.name) || slices.Contains(r.Rows, row.group)
		return !asked || row.only != "" && (row.only == report.Loglane) != (system == cluster.Loglane)
	})
	for len(pending) > 0 && ctx.Err() == nil {
		trials, err := r.measureOnOneCluster(ctx, options, pending)
		if last := trials[len(trials)-1]; err != nil && ctx.Err() == nil {
			log.Printf("%s on %s FAILED: %v", last.Row, last.System, err)
			last.Figures, last.Curve, last.Failure = nil, nil, err.Error()
			last.finish()
		}
		pending = pending[len(trials):]
	}
	return context.Cause(ctx)
}

// measureOnOneCluster measures the first row, and returns the trials that it began; an error is the last one's.
// Kafka's cluster goes on to serve the next rows, as what its compilers have done shortens their warm-up.
func (r *run) measureOnOneCluster(ctx context.Context, options cluster.Options, rows []row) ([]*trial, error) {
	trials := []*trial{r.newTrial(rows[0], options.System)}
	if rows[0].alone != nil {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		return trials, trials[0].attempt(fail, func() error { return rows[0].alone(ctx, trials[0], options) })
	}
	if options.System == cluster.Kafka {
		options = options.With(sharedKafkaSettings...)
	} else {
		options = options.With(rows[0].settings...)
	}
	err := cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		for i := 0; ; i++ {
			t := trials[i]
			t.cluster = c
			err := t.attempt(c.Fail, func() error {
				if i > 0 {
					if err := t.clear(ctx); err != nil {
						return fmt.Errorf("clear up after %s: %w", trials[i-1].Row, err)
					}
				}
				return rows[i].onCluster(ctx, t)
			})
			if err != nil {
				return err
			}
			if c.System != cluster.Kafka || i+1 == len(rows) || rows[i+1].onCluster == nil || len(c.Running()) < len(c.Nodes) {
				return nil
			}
			next := r.newTrial(rows[i+1], c.System)
			next.longestWarmUp = time.Duration(rows[i+1].warmShare * float64(r.WarmUp))
			trials = append(trials, next)
		}
	})
	return trials, err
}

// trial is one row on one system.
type trial struct {
	*run
	report.Result
	cluster *cluster.Cluster
	began   time.Time
	// Window is the row's own length of a window.
	Window time.Duration
	// stages is how many times the usual time limit the row gets.
	stages int
	// longestWarmUp bounds the warm-up of Kafka.
	longestWarmUp time.Duration
	// peakMemory is the most bytes that any node had resident while it was measured.
	peakMemory int64
}

func (r *run) newTrial(row row, system cluster.System) *trial {
	t := &trial{run: r, Result: report.Result{Row: row.name, System: report.Loglane}}
	t.began, t.stages = time.Now(), max(1, row.stages)
	t.Window = time.Duration(cmp.Or(row.windowShare, 1) * float64(r.Window))
	t.longestWarmUp = time.Duration(max(1, row.warmShare) * float64(r.WarmUp))
	if row.only != "" {
		t.System = row.only
	} else if system == cluster.Kafka {
		t.System = report.Kafka
	}
	if !row.fixed {
		t.Row += r.variation()
	}
	if t.Row == row.name && t.System == report.Loglane {
		t.Goals = row.goals
	}
	log.Printf("%s on %s", t.Row, t.System)
	return t
}

// variation names what the options change, so that a varied row is never compared with a plain one.
func (o Options) variation() (text string) {
	if o.RecordBytes != 0 {
		text += fmt.Sprintf(", %d B", o.RecordBytes)
	}
	if o.Partitions != 0 {
		text += fmt.Sprintf(", %d partitions", o.Partitions)
	}
	if o.Codec != "" {
		text += ", " + o.Codec
	}
	return text
}

// attempt measures and publishes a row. A panic, or taking far too long, fails this row alone.
func (t *trial) attempt(fail func(error), measure func() error) (err error) {
	limit := t.longestWarmUp + time.Duration(1+t.Windows)*(5*time.Second+2*t.Window) + time.Duration((1+t.Backlog)*float64(time.Minute))
	limit *= time.Duration(t.stages)
	defer time.AfterFunc(limit, func() { fail(fmt.Errorf("not finished after %v", limit)) }).Stop()
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("panic: %v\n%s", reason, debug.Stack())
		}
	}()
	if err := measure(); err != nil {
		return err
	}
	return t.publish()
}

func (t *trial) publish() error {
	if t.peakMemory > 0 {
		t.Record("peak memory of a node, MB", float64(t.peakMemory)/1e6)
	}
	for _, figure := range t.Figures {
		log.Printf("  %s: %v", figure.Measure, &figure)
		// JSON has no such numbers, so one of them would keep every row from being saved.
		if slices.ContainsFunc(figure.Samples, func(s float64) bool { return math.IsNaN(s) || math.IsInf(s, 0) }) {
			return fmt.Errorf("%s has the samples %v", figure.Measure, figure.Samples)
		}
	}
	t.finish()
	return nil
}

// finish puts the result in the report, and saves all results so far. If that fails, the next row tries again, and the
// table is still printed.
func (t *trial) finish() {
	t.Seconds = time.Since(t.began).Seconds()
	log.Printf("  took %.0f s", t.Seconds)
	t.report.Add(t.Result)
	if t.unsaved = t.report.Save(t.Output); t.unsaved != nil {
		log.Printf("cannot save the results: %v", t.unsaved)
	}
}
