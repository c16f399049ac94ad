package bench

import (
	"context"
	"encoding/binary"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"
)

// latency measures the time from when each record was due to be sent until a consumer has it.
func latency(rate int) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		type arrival struct{ due, delay time.Duration }
		var mu sync.Mutex
		var arrivals []arrival
		w := workload{
			recordBytes: 1024, partitions: 12, producers: 1, inFlight: 10 * rate, noLinger: true, rate: rate, readAlong: true,
			onRead: func(record *kgo.Record) {
				due := stamp(record)
				mu.Lock()
				defer mu.Unlock()
				arrivals = append(arrivals, arrival{due, time.Since(epoch) - due})
			},
		}
		return w.varied(t.Options).measure(ctx, t, func(boundaries []reading) {
			mu.Lock()
			defer mu.Unlock()
			for i, window := range between(boundaries) {
				var delays []time.Duration
				for _, a := range arrivals {
					if boundaries[i].elapsed <= a.due && a.due < boundaries[i+1].elapsed {
						delays = append(delays, a.delay)
					}
				}
				// A producer that is a whole window behind was stopped before these were sent.
				if len(delays) == 0 {
					delays = append(delays, time.Since(epoch)-boundaries[i].elapsed)
				}
				slices.Sort(delays)
				t.Record("p99, ms", milliseconds(delays[len(delays)*99/100]))
				t.Record("p50, ms", milliseconds(delays[len(delays)/2]))
				t.recordCPU(window, "µs/record", 1e6)
			}
		})
	}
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
