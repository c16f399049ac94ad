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
	// pinned producers each write to one partition only, and so over one connection.
	pinned bool
	// compacted makes the topic so. It needs keys, as a multiple of producers.
	compacted bool
	// trouble is what happens to a node that follows every partition.
	trouble trouble
	// readers is the number of groups, of one member each, that read along. onRead sees each record that they get.
	readers int
	onRead  func(*kgo.Record)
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

// maxLag is how many records the producers may be ahead of several groups, which could otherwise never catch up.
const maxLag = 50_000

func (w workload) varied(o Options) workload {
	w.recordBytes = cmp.Or(o.RecordBytes, w.recordBytes)
	w.partitions = cmp.Or(o.Partitions, w.partitions)
	w.codec = cmp.Or(o.Codec, w.codec, "none")
	w.inFlight = max(1, min(w.inFlight, maxInFlightBytes/w.producers/w.recordBytes))
	return w
}

func (w workload) batchRecords() int {
	return max(1, (w.batchBytes-batchOverhead)/(w.recordBytes+recordOverhead))
}

// newValue holds events of a web shop as JSON, so that a codec finds what it would in real records.
func (w workload) newValue() []byte {
	const event = `{"id":"%016x","time":%d,"user":%d,"action":%q,"path":"/%s/%d","status":%d,"agent":%q,"ms":%d}`
	pick := func(words ...string) string { return words[rand.N(len(words))] }
	var room [256]byte
	value := make([]byte, w.recordBytes)
	for rest := value; len(rest) > 0; {
		rest = rest[copy(rest, fmt.Appendf(room[:0], event, rand.Uint64(), 1_800_000_000_000+rand.N(60_000), rand.N(100_000),
			pick("view", "view", "click", "search", "add-to-cart", "purchase"), pick("products", "reviews", "offers", "orders"),
			rand.N(5000), 200+204*(rand.N(20)/19), pick("Firefox on Linux", "Chrome on Android", "Safari on iOS", "Edge on Windows"),
			rand.N(300))):]
	}
	return value
}

// load is a workload that is running.
type load struct {
	workload
	cluster *cluster.Cluster
	topic   string

	acked, consumed atomic.Int64
	// underWay counts the producers that have had an acknowledgement, and keysUsed the keys of those that have ended.
	underWay, keysUsed atomic.Int64
	stopping           atomic.Bool
	producing          sync.WaitGroup
	// kept is how many records of a compacted topic were read back.
	kept int64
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
		var closing sync.WaitGroup
		for _, closeClient := range l.closers {
			closing.Go(closeClient)
		}
		closing.Wait()
		l.producing.Wait()
	}()
	startReader, startProducer := l.startReader, l.startProducer
	if w.door != kafkaDoor {
		startReader, startProducer = l.startGRPCReader, l.startGRPCProducer
	}
	for range w.readers {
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
	if l.readers > 0 {
		return l.consumed.Load() / int64(l.readers)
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
	acked := l.acked.Load()
	if ends.Sum() != acked {
		return fmt.Errorf("%d records were acknowledged, and the log has %d offsets", acked, ends.Sum())
	}
	if l.compacted {
		return l.readBackKeys(ctx, ends)
	}
	count := l.consumed.Load()
	if l.readers == 0 {
		if count, err = l.cluster.Read(ctx, l.topic, ends, func(*kgo.Record) {}); err != nil {
			return err
		}
	}
	if readers := int64(max(1, l.readers)); count != readers*acked {
		return fmt.Errorf("%d records were acknowledged, and %d readers got %d", acked, readers, count)
	}
	return nil
}

// readBackKeys fails unless a compacted topic still has every key.
func (l *load) readBackKeys(ctx context.Context, ends cluster.Offsets) (err error) {
	keys := map[string]bool{}
	l.kept, err = l.cluster.Read(ctx, l.topic, ends, func(record *kgo.Record) { keys[string(record.Key)] = true })
	if used := l.keysUsed.Load(); err == nil && int64(len(keys)) != used {
		err = fmt.Errorf("%d keys were written, and %d were read back", used, len(keys))
	}
	return err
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
	var i int64
	for ; !l.stopping.Load() && (l.total == 0 || i*int64(l.producers)+int64(index) < l.total); i++ {
		record := <-free
		if i == int64(l.inFlight) {
			l.underWay.Add(1)
		}
		for l.readers > 1 && l.acked.Load()-l.progress() > maxLag && !l.stopping.Load() {
			time.Sleep(time.Millisecond)
		}
		record.Timestamp = time.Time{}
		if l.pinned {
			record.Partition = int32(index % l.partitions)
		} else if l.keyed {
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
	l.keysUsed.Add(min(i, l.keys/int64(l.producers)))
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
