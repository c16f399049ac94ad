package scenario

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/history"
	"loglane/harness/wait"
)

const (
	partitions = 12
	groupSize  = 3
	commitPoll = 20 * time.Millisecond
)

// client is a real client with the settings of its producer.
type client struct {
	name       string
	settings   []string
	idempotent bool
	// readers are the members of the group, if they are not three of the same client.
	readers []string
}

func (c client) String() string {
	text := strings.Join(append([]string{c.name}, c.settings...), " ")
	if c.readers != nil && !slices.Equal(c.readers, []string{c.name}) {
		text += " to " + strings.Join(c.readers, ", ")
	}
	return text
}

var franzGo = client{name: clients.FranzGo, idempotent: true}

// traffic is a producer and a group on a new topic, with all that they see written down.
type traffic struct {
	cluster      *cluster.Cluster
	topic, group string
	client       client
	payload      history.Payload
	history      history.History

	producer *worker
	members  []*worker
	sent     atomic.Int64
	// committed is the sum of the group's offsets at the latest poll.
	committed   atomic.Int64
	stopPolling func()
}

func newTraffic(ctx context.Context, c *cluster.Cluster, client client, valueBytes int) (t *traffic, err error) {
	t = &traffic{cluster: c, client: client, group: c.Name("group"), payload: history.Payload{ValueBytes: valueBytes}}
	t.history.Idempotent = client.idempotent
	if t.topic, err = c.CreateTopic(ctx, client.name, partitions); err != nil {
		return nil, err
	}
	t.stopPolling = background(ctx, func(ctx context.Context) {
		for wait.Sleep(ctx, commitPoll) == nil {
			// While no coordinator answers there is nothing to judge.
			_ = t.pollCommits(ctx)
		}
	})
	return t, nil
}

// close ends whatever is still running.
func (t *traffic) close() {
	t.stopPolling()
	for _, w := range append(t.members, t.producer) {
		if w != nil {
			w.process.Kill()
		}
	}
}

// background runs a task until the returned function is called, which waits for it to end.
func background(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() { task(ctx) })
	return func() {
		cancel()
		done.Wait()
	}
}

func (t *traffic) startProducer(ctx context.Context, settings ...string) (err error) {
	t.producer, err = t.startWorker(ctx, "producer", t.client.name, "produce", settings...)
	return err
}

func (t *traffic) startMembers(ctx context.Context) error {
	readers := t.client.readers
	if readers == nil {
		readers = slices.Repeat([]string{t.client.name}, groupSize)
	}
	for i, reader := range readers {
		member, err := t.startWorker(ctx, fmt.Sprint("consumer-", i), reader, "consume", t.group)
		if err != nil {
			return err
		}
		t.members = append(t.members, member)
	}
	return nil
}

func (t *traffic) startWorker(ctx context.Context, name, client, role string, args ...string) (*worker, error) {
	address, err := clients.Address(ctx, t.cluster, client)
	if err != nil {
		return nil, err
	}
	command, err := clients.Command(ctx, client, role)
	if err != nil {
		return nil, err
	}
	w, err := startWorker(t.cluster, t.topic+"-"+name, slices.Concat(command, []string{address, t.topic}, args), t.payload)
	if err == nil {
		w.endless = slices.Contains(clients.Examples, client)
	}
	return w, err
}

// send gives the producer the next records, until it has had total of them.
func (t *traffic) send(total int64) error {
	var lines []byte
	for id := t.sent.Load(); id < total; id++ {
		lines = append(t.payload.Append(lines, id), '\n')
	}
	if _, err := t.producer.input.Write(lines); err != nil {
		return fmt.Errorf("feed the producer: %w", err)
	}
	t.sent.Store(total)
	return nil
}

func (t *traffic) pollCommits(ctx context.Context) error {
	offsets, err := t.cluster.Committed(ctx, t.group, t.topic)
	if err == nil {
		t.history.Commits = append(t.history.Commits, offsets)
		t.committed.Store(offsets.Sum())
	}
	return err
}

func (t *traffic) finishProducer(ctx context.Context) error {
	if err := t.producer.finish(ctx); err != nil {
		return err
	}
	t.history.Sent = t.sent.Load()
	t.history.Acked = append(t.history.Acked, t.producer.records...)
	return nil
}

// finishMembers lets the group commit its way to the end of the log, and leave.
func (t *traffic) finishMembers(ctx context.Context) error {
	ends, err := t.cluster.EndOffsets(ctx, t.topic)
	if err != nil {
		return err
	}
	if err := wait.Count(ctx, "committed offsets", t.committed.Load, ends.Sum()); err != nil {
		return err
	}
	for _, member := range t.members {
		if err := member.finish(ctx); err != nil {
			return err
		}
		t.history.Consumed = append(t.history.Consumed, member.records...)
	}
	t.stopPolling()
	return nil
}

// verify reads the log and the committed offsets as they are now, and checks the history against them.
// It reads with franz-go, which checks each batch's CRC, and shows each record to the visitors.
func (t *traffic) verify(ctx context.Context, visitors ...func(*kgo.Record)) (none history.Tolerated, err error) {
	if err := wait.Until(ctx, "the committed offsets", t.pollCommits); err != nil {
		return none, err
	}
	ends, err := t.cluster.EndOffsets(ctx, t.topic)
	if err != nil {
		return none, err
	}
	t.history.Log = nil
	_, err = t.cluster.Read(ctx, t.topic, ends, func(r *kgo.Record) {
		for _, visit := range visitors {
			visit(r)
		}
		record := history.Record{ID: t.payload.ID(r.Key, r.Value), Partition: r.Partition, Offset: r.Offset}
		t.history.Log = append(t.history.Log, record)
	})
	if err != nil {
		return none, err
	}
	return t.history.Check()
}
