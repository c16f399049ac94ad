package bench

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/wait"
)

// soakPeriods is how often the data with the longest retention is replaced.
const soakPeriods = 10

// Soak keeps one cluster cleaning under a steady load. In each period a new cluster that keeps everything takes the same
// load at the same time, so that whatever else the machine does falls on both, and the disk holds only one period of it.
func Soak(ctx context.Context, options cluster.Options, duration time.Duration, rate int) error {
	plan := soakPlan{period: duration / soakPeriods, rate: rate}
	// The default suits a retention of days.
	options = options.With(fmt.Sprint("log.retention.check.interval.ms=", (plan.period / 90).Milliseconds()))
	log.Printf("%s; %d periods of %v at %d records/s; settings %v", machine.Describe(), soakPeriods, plan.period, plan.offered(), options.Settings)
	var periods []period
	err := plan.run(ctx, options, true, func(ctx context.Context, s *soak) error {
		fmt.Println(periodHeading)
		for range soakPeriods {
			p, err := s.watchPeriod(ctx, options)
			if err != nil {
				return err
			}
			periods = append(periods, p)
			fmt.Printf("| %d %v\n", len(periods), p)
		}
		return nil
	})
	if err != nil {
		return err
	}
	var errs []error
	for _, v := range judge(periods, float64(plan.offered())) {
		if v.holds {
			log.Printf("ok: %s", v.text)
		} else {
			errs = append(errs, fmt.Errorf("not so: %s", v.text))
		}
	}
	return errors.Join(errs...)
}

// watchPeriod compares the cluster with a new control for the rest of the current period.
func (s *soak) watchPeriod(ctx context.Context, options cluster.Options) (p period, err error) {
	end := s.started.Add(time.Since(s.started).Truncate(s.period) + s.period)
	err = s.run(ctx, options, false, func(ctx context.Context, control *soak) error {
		// The control's start, and the removal of the last one, disturb both.
		if err := wait.Sleep(ctx, s.period/20); err != nil {
			return err
		}
		before, noBefore := s.tally()
		controlBefore, noControl := control.tally()
		if err := errors.Join(noBefore, noControl); err != nil {
			return err
		}
		for sampled := false; !sampled || time.Now().Before(end); sampled = true {
			if err := errors.Join(wait.Sleep(ctx, min(time.Second, time.Until(end))), s.sample(&p)); err != nil {
				return err
			}
		}
		after, noAfter := s.tally()
		controlAfter, noControl := control.tally()
		p.cleaning, p.control, p.turnovers = after.since(before), controlAfter.since(controlBefore), float64(after.records*soakRecordBytes)/s.liveBytes()
		return errors.Join(noAfter, noControl)
	})
	return p, err
}

// sample raises a period's peaks to what the nodes take now.
func (s *soak) sample(p *period) error {
	live := s.liveBytes()
	for _, node := range s.cluster.Nodes {
		memory, noMemory := machine.Memory(node.Pid())
		files, bytes, noUsage := machine.Usage(node.DataDir)
		if err := errors.Join(noMemory, noUsage); err != nil {
			return err
		}
		p.memoryMB, p.files = max(p.memoryMB, float64(memory)/1e6), max(p.files, float64(files))
		p.diskMB, p.diskShare = max(p.diskMB, float64(bytes)/1e6), max(p.diskShare, float64(bytes)/live)
	}
	p.liveMB = live / 1e6
	return nil
}
