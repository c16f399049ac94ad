package bench

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/wait"
)

// reading is the clocks and the work done, at one moment or between two.
type reading struct {
	elapsed, machineCPU, clientCPU time.Duration
	units                          int64
}

var epoch = time.Now()

func read(units int64) (reading, error) {
	busy, noBusy := machine.BusyTime()
	own, noOwn := machine.OwnTime()
	return reading{time.Since(epoch), busy, own, units}, errors.Join(noBusy, noOwn)
}

func (r reading) since(start reading) reading {
	return reading{r.elapsed - start.elapsed, r.machineCPU - start.machineCPU, r.clientCPU - start.clientCPU, r.units - start.units}
}

func (r reading) rate() float64 { return float64(r.units) / r.elapsed.Seconds() }

// recordCPU records a window's processor time, in seconds times scale for each unit of work. The servers' is the
// machine's less the client's, so that what the kernel does for them in its own threads counts.
func (t *trial) recordCPU(window reading, per string, scale float64) {
	t.Record("server CPU, "+per, (window.machineCPU-window.clientCPU).Seconds()*scale/float64(window.units))
	t.Record("client CPU, "+per, window.clientCPU.Seconds()*scale/float64(window.units))
}

// window lets one window pass. It ends early at WindowBytes, given the bytes in a unit of work.
func (t *trial) window(ctx context.Context, progress func() int64, unitBytes int) error {
	start, end := progress(), time.Now().Add(t.Window)
	for time.Now().Before(end) && (progress()-start)*int64(unitBytes) < t.WindowBytes {
		if err := wait.Sleep(ctx, min(20*time.Millisecond, time.Until(end))); err != nil {
			return err
		}
	}
	// A window without any work has no figures per unit, so it lasts until there is some.
	return wait.Count(ctx, "work done", progress, start+1)
}

// windows watches a running load for a window of lead-in, and then for the windows that count.
// It returns a reading at each of their boundaries.
func (t *trial) windows(ctx context.Context, progress func() int64, unitBytes int) (boundaries []reading, err error) {
	log.Printf("  measuring; node pids %s", t.cluster.Pids())
	for range 1 + t.Windows {
		if err := t.window(ctx, progress, unitBytes); err != nil {
			return nil, err
		}
		boundary, err := read(progress())
		if err != nil {
			return nil, err
		}
		boundaries = append(boundaries, boundary)
	}
	return boundaries, nil
}

func between(boundaries []reading) (windows []reading) {
	for i := 1; i < len(boundaries); i++ {
		windows = append(windows, boundaries[i].since(boundaries[i-1]))
	}
	return windows
}

// guard runs a measurement, fails it if the topic has an election meanwhile, and notes the nodes' peak memory.
func (t *trial) guard(ctx context.Context, topic string, measure func() error) error {
	for _, node := range t.cluster.Nodes {
		if err := machine.ResetPeakMemory(node.Pid()); err != nil {
			return err
		}
	}
	noElection, err := t.cluster.WatchElections(ctx, topic)
	if err != nil {
		return err
	}
	if err := measure(); err != nil {
		return err
	}
	for _, node := range t.cluster.Nodes {
		peak, err := machine.PeakMemory(node.Pid())
		if err != nil {
			return err
		}
		t.peakMemory = max(t.peakMemory, peak)
	}
	return noElection()
}

// Kafka is warm when its nodes' compiler threads together have used under quietShare of a core for quietSpan.
const (
	quietSpan  = 10 * time.Second
	quietShare = 0.03
	// warmStep is how often the compilers are looked at.
	warmStep = 500 * time.Millisecond
)

// warmUp watches Kafka's compilers.
type warmUp struct {
	trial    *trial
	start    time.Time
	readings []compilerReading
	over     bool
}

type compilerReading struct {
	at    time.Time
	spent time.Duration
}

func (t *trial) newWarmUp() *warmUp {
	return &warmUp{trial: t, start: time.Now(), over: t.cluster.System != cluster.Kafka || t.WarmUp == 0}
}

// repeat runs a step of the row's own load until Kafka is warm, or until the step wants no more.
func (w *warmUp) repeat(step func() (more bool, err error)) error {
	if w.over {
		return nil
	}
	err := w.look()
	for more := true; more && !w.over && err == nil; {
		if more, err = step(); err == nil {
			err = w.look()
		}
	}
	return err
}

func (w *warmUp) look() error {
	now := compilerReading{at: time.Now()}
	for _, node := range w.trial.cluster.Nodes {
		spent, err := machine.CompilerTime(node.Pid())
		if err != nil {
			return err
		}
		now.spent += spent
	}
	w.readings = append(w.readings, now)
	for len(w.readings) > 1 && now.at.Sub(w.readings[1].at) >= quietSpan {
		w.readings = w.readings[1:]
	}
	span := now.at.Sub(w.readings[0].at)
	share := (now.spent - w.readings[0].spent).Seconds() / max(span, time.Millisecond).Seconds()
	elapsed := time.Since(w.start)
	quiet := span >= quietSpan && share < quietShare
	if w.over = quiet || span > 0 && elapsed >= w.trial.longestWarmUp; w.over {
		format := "warmed for %.0f s, until the compilers used %.1f%% of a core"
		if !quiet {
			format = "warm-up cut short after %.0f s, while the compilers still used %.1f%% of a core"
		}
		note := fmt.Sprintf(format, elapsed.Seconds(), 100*share)
		log.Print("  ", note)
		w.trial.Notes = append(w.trial.Notes, note)
	}
	return nil
}

// discard deletes a topic from a Kafka cluster and waits for its files to go, so that removing them is not charged
// to whatever is measured next. A Loglane cluster is thrown away whole.
func (t *trial) discard(ctx context.Context, topic string) error {
	if t.cluster.System != cluster.Kafka {
		return nil
	}
	if err := t.cluster.DeleteTopic(ctx, topic); err != nil {
		return err
	}
	return wait.Until(ctx, "the files of "+topic+" to go", func(context.Context) error {
		left, err := filepath.Glob(filepath.Join(t.cluster.Dir, "*", topic+"-*"))
		if len(left) > 0 {
			return fmt.Errorf("%d partitions are left", len(left))
		}
		return err
	})
}
