package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/wait"
)

const (
	soakRecordBytes = 1024
	// soakTicks is how often in a second each producer sends.
	soakTicks = 50
	// Each of soakGroups groups commits after every commitPause.
	soakGroups, commitPause = 10, 100 * time.Millisecond
)

// soakPlan is the load of a soak.
type soakPlan struct {
	period time.Duration
	rate   int
}

// offered is the rate once each topic's part has been rounded.
func (p soakPlan) offered() (rate int) {
	for _, topic := range p.topics() {
		rate += p.burst(topic) * soakTicks
	}
	return rate
}

func (p soakPlan) burst(topic soakTopic) int { return max(1, p.rate*topic.tenths/10/soakTicks) }

// soakTopic is a topic's part of the load.
type soakTopic struct {
	name   string
	tenths int
	// A record lives for so long: until it expires, or in a compacted topic until its key comes again.
	life      time.Duration
	compacted bool
}

func (p soakPlan) topics() []soakTopic {
	return []soakTopic{{"short", 5, p.period / 4, false}, {"long", 4, p.period, false}, {"compacted", 1, p.period / 2, true}}
}

// soak is a cluster under that load.
type soak struct {
	soakPlan
	cluster  *cluster.Cluster
	cleaning bool
	// The cluster was ready at created, and under the whole load at started.
	created, started time.Time
	loads            []*load

	mu sync.Mutex
	// delays holds, since the last tally, the time from when each record was due until its group had it.
	delays []time.Duration
}

// run keeps a new cluster under the load while during runs, and then checks what it holds.
func (p soakPlan) run(ctx context.Context, options cluster.Options, cleaning bool, during func(context.Context, *soak) error) error {
	if !cleaning {
		// That is for the offsets topic.
		options = options.With("log.cleaner.min.compaction.lag.ms=86400000")
	}
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		s := &soak{soakPlan: p, cluster: c, cleaning: cleaning, created: time.Now()}
		if _, err := c.Coordinator(ctx, "any"); err != nil {
			return err
		}
		err := s.under(ctx, p.topics(), func() error {
			return s.whileCommitting(ctx, func() error {
				s.started = time.Now()
				return during(ctx, s)
			})
		})
		if err != nil || !cleaning {
			return err
		}
		return s.checkContents(ctx)
	})
}

func (s *soak) under(ctx context.Context, topics []soakTopic, during func() error) error {
	if len(topics) == 0 {
		return during()
	}
	burst := s.burst(topics[0])
	w := workload{
		recordBytes: soakRecordBytes, batchBytes: 16 << 10, partitions: 12, producers: 1, codec: "none", noLinger: true,
		rate: burst * soakTicks, burst: burst, inFlight: 10 * burst * soakTicks, readers: 1, onRead: s.noteDelay,
	}
	config := fmt.Sprint("retention.ms=", topics[0].life.Milliseconds())
	if topics[0].compacted {
		w.keyed, w.keys, config = true, int64(float64(w.rate)*topics[0].life.Seconds()), "cleanup.policy=compact"
	}
	if !s.cleaning {
		config = "retention.ms=-1"
	}
	topic, err := s.cluster.CreateTopic(ctx, topics[0].name, w.partitions, config)
	if err != nil {
		return err
	}
	_, err = w.run(ctx, s.cluster, topic, func(l *load) error {
		s.loads = append(s.loads, l)
		return s.under(ctx, topics[1:], during)
	})
	return err
}

func (s *soak) noteDelay(record *kgo.Record) {
	delay := time.Since(epoch) - stamp(record)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delays = append(s.delays, delay)
}

func (s *soak) whileCommitting(ctx context.Context, during func() error) error {
	var members []*member
	for range soakGroups {
		m, err := joinToCommit(s.cluster, s.cluster.Name("group"), s.loads[0].topic)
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
	running, stop := context.WithCancel(ctx)
	var committing sync.WaitGroup
	errs := make([]error, len(members))
	for i, m := range members {
		committing.Go(func() {
			for wait.Sleep(running, commitPause) == nil {
				if err := m.commitNext(ctx); err != nil {
					s.cluster.Fail(fmt.Errorf("commit in %s: %w", m.group, err))
				}
			}
			errs[i] = m.readBack(ctx, s.cluster)
		})
	}
	err := during()
	stop()
	committing.Wait()
	if err != nil {
		return err
	}
	return errors.Join(errs...)
}

// liveBytes is the size of the values that the cluster must hold now. It follows from the load alone.
func (s *soak) liveBytes() (bytes float64) {
	for i, topic := range s.topics() {
		bytes += min(float64(s.loads[i].acked.Load()), float64(s.loads[i].rate)*topic.life.Seconds()) * soakRecordBytes
	}
	return max(bytes, 1)
}

// tally is the work of a cluster up to a moment, or between two.
type tally struct {
	elapsed time.Duration
	// written is the bytes that a node has written to its disk, on average.
	records, written int64
	// p99 is for the time since the last tally.
	p99 time.Duration
}

func (s *soak) tally() (tally, error) {
	t := tally{elapsed: time.Since(s.started)}
	for _, l := range s.loads {
		t.records += l.consumed.Load()
	}
	for _, node := range s.cluster.Nodes {
		written, err := machine.Written(node.Pid())
		if err != nil {
			return t, err
		}
		t.written += written / int64(len(s.cluster.Nodes))
	}
	s.mu.Lock()
	delays := s.delays
	s.delays = nil
	s.mu.Unlock()
	if slices.Sort(delays); len(delays) > 0 {
		t.p99 = delays[len(delays)*99/100]
	}
	return t, nil
}

func (t tally) since(start tally) tally {
	return tally{t.elapsed - start.elapsed, t.records - start.records, t.written - start.written, t.p99}
}

// checkContents fails unless cleaning has left all that it must, and has kept the offsets topic small.
func (s *soak) checkContents(ctx context.Context) error {
	for i, topic := range s.topics() {
		l := s.loads[i]
		ends, err := s.cluster.EndOffsets(ctx, l.topic)
		if acked := l.acked.Load(); err != nil || ends.Sum() != acked || l.consumed.Load() != acked {
			return errors.Join(fmt.Errorf("%s: %d records were acknowledged, it has %d offsets, and its group read %d", l.topic, acked, ends.Sum(), l.consumed.Load()), err)
		}
		if topic.compacted {
			err = s.checkKeys(ctx, l, ends)
		} else {
			err = s.checkExpiry(ctx, l, topic.life)
		}
		if err != nil {
			return err
		}
	}
	ends, err := s.cluster.EndOffsets(ctx, cluster.OffsetsTopic)
	if err != nil {
		return err
	}
	kept, err := s.cluster.Read(ctx, cluster.OffsetsTopic, ends, func(*kgo.Record) {})
	summary := fmt.Sprintf("%s holds %d of the %d records written to it", cluster.OffsetsTopic, kept, ends.Sum())
	if err != nil || kept > ends.Sum()/2 {
		return errors.Join(errors.New(summary), err)
	}
	log.Printf("ok: %s", summary)
	return nil
}

// checkExpiry fails if a topic has lost records that are younger than its retention.
func (s *soak) checkExpiry(ctx context.Context, l *load, life time.Duration) error {
	starts, err := s.cluster.StartOffsets(ctx, l.topic)
	// No record is sent before it is due.
	if expired := float64(l.rate) * (time.Since(s.created) - life).Seconds(); err == nil && float64(starts.Sum()) > expired {
		err = fmt.Errorf("%s has dropped %d records, and at most %.0f have expired", l.topic, starts.Sum(), expired)
	}
	return err
}

// checkKeys fails unless a compacted topic has each key's last record, as its stamp shows.
func (s *soak) checkKeys(ctx context.Context, l *load, ends cluster.Offsets) error {
	latest := map[uint64]time.Duration{}
	count, err := s.cluster.Read(ctx, l.topic, ends, func(r *kgo.Record) { latest[binary.LittleEndian.Uint64(r.Key)] = stamp(r) })
	if err != nil {
		return err
	}
	// The producer goes round the keys, so their last stamps rise, starting at the key that would have been next.
	next := l.acked.Load()
	for i := next; i < next+l.keys; i++ {
		key, previous := uint64(i%l.keys), uint64((i-1)%l.keys)
		if due, found := latest[key]; !found || i > next && due < latest[previous] {
			return fmt.Errorf("%s lacks the last record of key %d", l.topic, key)
		}
	}
	log.Printf("ok: %s has the last record of each of its %d keys, among %d", l.topic, l.keys, count)
	return nil
}
