package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// workload describes producers, and whoever reads along.
type workload struct {
	recordBytes, partitions int
	// Each producer is a client of its own, with inFlight records unacknowledged.
	producers, inFlight int
	// batchBytes is filled for each partition in turn. If zero, a producer moves on after every record.
	batchBytes int
	// keyed records are placed by the client's hash of a key that counts up.
	keyed bool
	// keys, if above zero, is how many different ones there are.
	keys     int64
	noLinger bool
	codec    string
	// rate paces the producer at this many records a second, and stamps each record with the time it was due.
	rate int
	// burst is how many paced records are due together, if more than one.
	burst int
	// total stops the producers after this many records.
	total int64
	// readAlong adds a group with one member, and onRead sees each record that it gets.
	readAlong bool
	onRead    func(*kgo.Record)
	// transactional producers commit each inFlight records as one transaction.
	transactional bool
	// door is how the producers and the reader reach the cluster.
	door door
	// inBytes reports in bytes rather than records.
	inBytes bool
}

// MinRecordBytes holds a record's stamp.
const MinRecordBytes = 8

// What a batch and each of its records take beyond the values, at most.
const batchOverhead, recordOverhead = 70, 16

// maxInFlightBytes bounds the client's memory when records are made larger than a row's own.
const maxInFlightBytes = 1 << 30

func (w workload) varied(o Options) workload {
	w.recordBytes = cmp.Or(o.RecordBytes, w.recordBytes)
	w.partitions = cmp.Or(o.Partitions, w.partitions)
	w.codec = cmp.Or(o.Codec, "none")
	w.inFlight = max(1, min(w.inFlight, maxInFlightBytes/w.producers/w.recordBytes))
	return w
}

func (w workload) batchRecords() int {
	return max(1, (w.batchBytes-batchOverhead)/(w.recordBytes+recordOverhead))
}

// newValue holds words from a small vocabulary, so that a codec finds about what it would in text.
func (w workload) newValue() []byte {
	value := make([]byte, 0, w.recordBytes+8)
	for len(value) < w.recordBytes {
		value = binary.LittleEndian.AppendUint64(value, rand.Uint64N(1024)*0x9e3779b97f4a7c15)
	}
	return value[:w.recordBytes]
}

// load is a workload that is running.
type load struct {
	workload
	cluster *cluster.Cluster
	topic   string

	acked, consumed atomic.Int64
	stopping        atomic.Bool
	producing       sync.WaitGroup
	// closers end the clients.
	closers []func()
}

// run keeps the workload going on a topic while during runs, and returns it stopped with everything acknowledged.
func (w workload) run(ctx context.Context, c *cluster.Cluster, topic string, during func(*load) error) (*load, error) {
	l := &load{workload: w, cluster: c, topic: topic}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		l.stopping.Store(true)
		for _, closeClient := range l.closers {
			closeClient()
		}
		l.producing.Wait()
	}()
	startReader, startProducer := l.startReader, l.startProducer
	if w.door != kafkaDoor {
		startReader, startProducer = l.startGRPCReader, l.startGRPCProducer
	}
	if w.readAlong {
		if err := startReader(ctx); err != nil {
			return nil, err
		}
	}
	for i := range w.producers {
		if err := startProducer(ctx, i); err != nil {
			return nil, err
		}
	}
	if err := during(l); err != nil {
		return nil, err
	}
	return l, l.drain(ctx)
}

// progress counts the records that have gone all the way.
func (l *load) progress() int64 {
	if l.readAlong {
		return l.consumed.Load()
	}
	return l.acked.Load()
}

func (l *load) drain(ctx context.Context) error {
	l.stopping.Store(true)
	stalled := time.AfterFunc(wait.Patience, func() { l.cluster.Fail(errors.New("the last records were never acknowledged")) })
	l.producing.Wait()
	stalled.Stop()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return wait.Count(ctx, "records read", l.progress, l.acked.Load())
}

// readBack fails unless the topic holds exactly as many records as were acknowledged.
func (l *load) readBack(ctx context.Context) error {
	if l.transactional {
		return l.readBackCommitted(ctx)
	}
	ends, err := l.cluster.EndOffsets(ctx, l.topic)
	if err != nil {
		return err
	}
	count := l.consumed.Load()
	if !l.readAlong {
		if count, err = l.cluster.Read(ctx, l.topic, ends, func(*kgo.Record) {}); err != nil {
			return err
		}
	}
	if acked := l.acked.Load(); count != acked || ends.Sum() != acked {
		return fmt.Errorf("%d records were acknowledged, the log has %d offsets, and %d were read back", acked, ends.Sum(), count)
	}
	return nil
}

func (l *load) startReader(ctx context.Context) error {
	client, err := joinGroup(l.cluster, l.cluster.Name("group"), l.topic)
	if err != nil {
		return err
	}
	l.closers = append(l.closers, client.Close)
	go func() {
		for {
			fetches := client.PollFetches(ctx)
			if ctx.Err() != nil {
				return
			}
			if err := fetches.Err(); err != nil {
				l.cluster.Fail(fmt.Errorf("read along: %w", err))
				return
			}
			if l.onRead != nil {
				fetches.EachRecord(l.onRead)
			}
			l.consumed.Add(int64(fetches.NumRecords()))
		}
	}()
	return client.awaitAssignment(ctx)
}

func (l *load) startProducer(ctx context.Context, index int) error {
	codec, err := clients.FranzCodec(l.codec)
	if err != nil {
		return err
	}
	// The client counts a record as buffered until just after it has been handed back for reuse.
	options := []kgo.Opt{codec, kgo.DefaultProduceTopic(l.topic), kgo.MaxBufferedRecords(2*l.inFlight + 1)}
	if !l.keyed {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	if l.batchBytes > 0 {
		fitsOne := batchOverhead + recordOverhead + l.recordBytes + len(l.topic) + 512
		options = append(options, kgo.ProducerBatchMaxBytes(int32(max(l.batchBytes, fitsOne))))
	}
	if l.noLinger {
		options = append(options, kgo.ProducerLinger(0))
	}
	produce := l.produce
	if l.transactional {
		produce, options = l.transact, append(options, kgo.TransactionalID(l.cluster.Name("producer")))
		// Kafka may refuse a Produce while the last transaction is still ending, and the client would wait up to 5 s.
		options = append(options, cluster.Eager(20*time.Millisecond)...)
	}
	client, err := l.cluster.Client(options...)
	if err != nil {
		return err
	}
	l.closers = append(l.closers, client.Close)
	l.producing.Go(func() {
		if err := produce(ctx, client, index); err != nil && ctx.Err() == nil {
			l.cluster.Fail(fmt.Errorf("produce: %w", err))
		}
	})
	return nil
}

// produce sends the same few records again and again, each as soon as it has been acknowledged.
func (l *load) produce(ctx context.Context, client *kgo.Client, index int) (err error) {
	free := l.makeRecords()
	acknowledged := func(record *kgo.Record, err error) {
		if err == nil {
			l.acked.Add(1)
		} else if ctx.Err() == nil {
			l.cluster.Fail(fmt.Errorf("produce: %w", err))
		}
		free <- record
	}
	var pace *schedule
	if l.rate > 0 {
		if pace, err = newSchedule(l.rate / max(1, l.burst)); err != nil {
			return err
		}
		defer pace.close()
	}
	run := int64(l.batchRecords())
	var due time.Duration
	for i := int64(0); !l.stopping.Load() && (l.total == 0 || i*int64(l.producers)+int64(index) < l.total); i++ {
		record := <-free
		record.Timestamp = time.Time{}
		if l.keyed {
			binary.LittleEndian.PutUint64(record.Key, uint64((i*int64(l.producers)+int64(index))%cmp.Or(l.keys, math.MaxInt64)))
		} else {
			record.Partition = int32((int64(index) + i/run) % int64(l.partitions))
		}
		if pace != nil {
			if i%int64(max(1, l.burst)) == 0 {
				if due, err = pace.next(); err != nil {
					return err
				}
			}
			binary.LittleEndian.PutUint64(record.Value, uint64(due))
		}
		// The client would watch a context that can end, for every record.
		client.Produce(context.Background(), record, acknowledged)
	}
	return client.Flush(ctx)
}

func (l *load) makeRecords() chan *kgo.Record {
	free := make(chan *kgo.Record, l.inFlight)
	for range l.inFlight {
		record := &kgo.Record{Value: l.newValue()}
		if l.keyed {
			record.Key = make([]byte, 8)
		}
		free <- record
	}
	return free
}
