package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"

	"loglane/harness/report"
)

// paced is one producer that sends at a fixed rate, and a reader that notes when each record arrives.
func paced(rate int, a *arrivals) workload {
	return workload{
		recordBytes: 1024, partitions: 12, producers: 1, inFlight: min(10*rate, 50_000), noLinger: true,
		rate: rate, burst: rate / 10_000, readers: 1, onRead: a.note,
	}
}

// latency measures the time from when each record was due to be sent until a consumer has it.
func latency(rate int) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		var a arrivals
		return paced(rate, &a).varied(t.Options).measure(ctx, t, func(boundaries []reading) {
			for i := range between(boundaries) {
				p50, p99 := a.percentiles(boundaries[i].elapsed, boundaries[i+1].elapsed)
				t.Record("p99, ms", p99)
				t.Record("p50, ms", p50)
			}
		})
	}
}

var curveRates = []int{500, 2000, 5000, 10_000, 20_000, 40_000, 80_000, 160_000, 240_000, 320_000, 480_000, 640_000, 1_280_000}

// A system is saturated when it delivers less than this share of the rate offered.
const saturatedShare = 0.9

// curve measures latency at rising rates, up to the first that saturates the system.
func curve(ctx context.Context, t *trial) error {
	for _, rate := range curveRates {
		var a arrivals
		point := report.Point{Offered: float64(rate)}
		err := paced(rate, &a).varied(t.Options).measure(ctx, t, func(boundaries []reading) {
			for i, window := range between(boundaries) {
				p50, p99 := a.percentiles(boundaries[i].elapsed, boundaries[i+1].elapsed)
				point.Rate.Add(window.rate())
				point.P50.Add(p50)
				point.P99.Add(p99)
			}
		})
		if err != nil {
			return fmt.Errorf("at %d records/s: %w", rate, err)
		}
		log.Printf("  at %d/s: delivered %v, p50 %v ms, p99 %v ms", rate, &point.Rate, &point.P50, &point.P99)
		t.Curve = append(t.Curve, point)
		if point.Rate.Median() < saturatedShare*point.Offered {
			break
		}
		if err := t.clear(ctx); err != nil {
			return err
		}
	}
	return nil
}

// arrivals holds the delay of each paced record.
type arrivals struct {
	mu  sync.Mutex
	all []arrival
}

type arrival struct{ due, delay time.Duration }

func (a *arrivals) note(record *kgo.Record) {
	due := stamp(record)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.all = append(a.all, arrival{due, time.Since(epoch) - due})
}

// percentiles are in milliseconds, of the records that were due between two times since epoch.
func (a *arrivals) percentiles(from, to time.Duration) (p50, p99 float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var delays []time.Duration
	for _, arrival := range a.all {
		if from <= arrival.due && arrival.due < to {
			delays = append(delays, arrival.delay)
		}
	}
	// A producer that is a whole window behind was stopped before these were sent. They would have waited as long as
	// the last that it did send.
	if len(delays) == 0 {
		delays = append(delays, a.all[len(a.all)-1].delay)
	}
	slices.Sort(delays)
	return milliseconds(delays[len(delays)/2]), milliseconds(delays[len(delays)*99/100])
}

// stamp returns when a paced record was due, since epoch.
func stamp(record *kgo.Record) time.Duration {
	return time.Duration(binary.LittleEndian.Uint64(record.Value))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

// schedule says when records are due, however late the last one was. It waits on a timerfd, because Go's own
// timers wake an idle program up to a millisecond late.
type schedule struct {
	timer    *os.File
	interval time.Duration
	// due is the time of the last record, since epoch.
	due time.Duration
}

func newSchedule(rate int) (*schedule, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	s := &schedule{timer: os.NewFile(uintptr(fd), "timerfd"), interval: time.Second / time.Duration(rate), due: time.Since(epoch)}
	period := unix.NsecToTimespec(s.interval.Nanoseconds())
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: period, Value: period}, nil); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// next waits until the next record is due, and returns that time.
func (s *schedule) next() (time.Duration, error) {
	var expirations [8]byte
	for s.due += s.interval; time.Since(epoch) < s.due; {
		if _, err := s.timer.Read(expirations[:]); err != nil {
			return 0, err
		}
	}
	return s.due, nil
}

func (s *schedule) close() { s.timer.Close() }
