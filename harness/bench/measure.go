package bench

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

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

// windows watches a running load until Kafka is warm, and returns a reading at each boundary of the last windows.
// At least one more comes before them, as a lead-in. If Kafka is still cold once the load has written as much as those
// windows may, the error is errTopicFull.
func (t *trial) windows(ctx context.Context, w *warmUp, progress func() int64, unitBytes int) ([]reading, error) {
	log.Printf("  measuring; node pids %s", t.cluster.Pids())
	var passed int
	return untilWarm(w, 1+t.Windows, func() (reading, error) {
		if passed++; passed > 1+t.Windows && progress()*int64(unitBytes) >= int64(1+t.Windows)*t.WindowBytes {
			return reading{}, errTopicFull
		}
		if err := t.window(ctx, progress, unitBytes); err != nil {
			return reading{}, err
		}
		return read(progress())
	})
}

var errTopicFull = errors.New("the topic has had its share of the disk")

func between(boundaries []reading) (windows []reading) {
	for i := 1; i < len(boundaries); i++ {
		windows = append(windows, boundaries[i].since(boundaries[i-1]))
	}
	return windows
}

// guard runs a measurement, fails it if the topic has an election meanwhile, and notes the nodes' peak memory.
func (t *trial) guard(ctx context.Context, topic string, measure func() error) error {
	for _, node := range t.cluster.Running() {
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
	for _, node := range t.cluster.Running() {
		peak, err := machine.PeakMemory(node.Pid())
		if err != nil {
			return err
		}
		t.peakMemory = max(t.peakMemory, peak)
	}
	return noElection()
}

// clear empties a cluster and waits for Kafka's files to go, so that removing them is not charged to whatever is
// measured next.
func (t *trial) clear(ctx context.Context) error {
	topics, err := t.cluster.Clear(ctx)
	if err != nil {
		return err
	}
	deleted := map[string]bool{}
	for _, topic := range topics {
		deleted[topic] = true
	}
	return wait.Until(ctx, "the files of deleted topics to go", func(context.Context) error {
		for _, node := range t.cluster.Nodes {
			entries, err := os.ReadDir(node.DataDir)
			if err != nil {
				return err
			}
			for _, entry := range entries {
				// A partition's directory is TOPIC-NUMBER, and is renamed to TOPIC-NUMBER.ID-delete before it goes.
				name := entry.Name()
				if strings.HasSuffix(name, "-delete") || deleted[name[:max(0, strings.LastIndexByte(name, '-'))]] {
					return fmt.Errorf("%v still has %s", node, name)
				}
			}
		}
		return nil
	})
}
