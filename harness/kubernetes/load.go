package kubernetes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"loglane/harness/history"
	"loglane/harness/wait"
)

const (
	topic, group = "orders", "billing"
	// Records are sent in bursts of this many, one every tick.
	burst, tick = 50, 100 * time.Millisecond
)

var payload = history.Payload{ValueBytes: 1024}

// load is a producer and a group's member, which know only the service's address, with all that they see written down.
type load struct {
	login              login
	producer, consumer *kgo.Client
	sent, consumed     atomic.Int64
	stopSending        context.CancelFunc
	sending, polling   sync.WaitGroup

	mu      sync.Mutex
	history history.History
	// longest is the longest that a record has waited for its acknowledgement since the last step.
	longest time.Duration
	refusal error
}

func (l login) client(address string, options ...kgo.Opt) (*kgo.Client, error) {
	sasl := kgo.SASL(scram.Auth{User: l.user, Pass: l.password}.AsSha512Mechanism())
	return kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.DialTLSConfig(l.tls), sasl)...)
}

func startLoad(ctx context.Context, login login) (l *load, err error) {
	l = &load{login: login, history: history.History{Idempotent: true}}
	address := name + "." + domain + ":9092"
	// By default franz-go asks where a partition has gone only every five seconds, which would hide the cluster's pauses.
	if l.producer, err = login.client(address, kgo.DefaultProduceTopic(topic), kgo.MetadataMinAge(tick)); err != nil {
		return nil, err
	}
	if _, err = kadm.NewClient(l.producer).CreateTopic(ctx, 15, -1, nil, topic); err != nil {
		return nil, err
	}
	if l.consumer, err = login.client(address, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group)); err != nil {
		return nil, err
	}
	var sending context.Context
	sending, l.stopSending = context.WithCancel(ctx)
	l.sending.Go(func() {
		for wait.Sleep(sending, tick) == nil {
			for range burst {
				l.send(ctx, l.sent.Add(1)-1)
			}
		}
	})
	l.polling.Go(func() { l.poll(ctx) })
	return l, nil
}

func (l *load) send(ctx context.Context, id int64) {
	key, value, _ := bytes.Cut(payload.Append(nil, id), []byte(" "))
	sent := time.Now()
	l.producer.Produce(ctx, &kgo.Record{Key: key, Value: value}, func(r *kgo.Record, err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil {
			l.refusal = err
			return
		}
		l.history.Acked, l.longest = append(l.history.Acked, found(r)), max(l.longest, time.Since(sent))
	})
}

func (l *load) poll(ctx context.Context) {
	seen := map[int64]bool{}
	for ctx.Err() == nil {
		fetches := l.consumer.PollFetches(ctx)
		if fetches.IsClientClosed() {
			return
		}
		fetches.EachRecord(func(r *kgo.Record) {
			record := found(r)
			l.history.Consumed, seen[record.ID] = append(l.history.Consumed, record), true
		})
		l.consumed.Store(int64(len(seen)))
	}
}

func found(r *kgo.Record) history.Record {
	return history.Record{ID: payload.ID(r.Key, r.Value), Partition: r.Partition, Offset: r.Offset}
}

// flow waits until the group has received the records sent so far and a second's more.
func (l *load) flow(ctx context.Context) error {
	err := wait.Count(ctx, "records consumed", l.consumed.Load, l.sent.Load()+burst*int64(time.Second/tick))
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(err, l.refusal)
}

func (l *load) takeLongest() (longest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	longest, l.longest = l.longest, 0
	return longest
}

// verify ends the load, reads the log by way of the external listener, and judges the history.
func (l *load) verify(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	l.stopSending()
	l.sending.Wait()
	defer l.producer.Close()
	h := &l.history
	h.Sent = l.sent.Load()
	err := errors.Join(l.producer.Flush(ctx), wait.Count(ctx, "records consumed", l.consumed.Load, h.Sent), l.consumer.CommitUncommittedOffsets(ctx))
	l.consumer.Close()
	l.polling.Wait()
	if err != nil {
		return "", err
	}

	reader, err := l.login.client(name+"-external."+domain+":9192", kgo.ConsumeTopics(topic))
	if err != nil {
		return "", err
	}
	defer reader.Close()
	admin := kadm.NewClient(reader)
	brokers, noBrokers := admin.ListBrokers(ctx)
	ends, noEnds := admin.ListEndOffsets(ctx, topic)
	commits, noCommits := admin.FetchOffsets(ctx, group)
	if err := errors.Join(noBrokers, noEnds, ends.Error(), noCommits, commits.Error()); err != nil {
		return "", err
	}
	for ordinal, broker := range brokers {
		if broker.Host != pod(ordinal)+"."+domain {
			return "", fmt.Errorf("a client outside is told to dial %s", broker.Host)
		}
	}
	var stored int64
	ends.Each(func(end kadm.ListedOffset) { stored += end.Offset })
	h.Commits = []map[int32]int64{{}}
	commits.Each(func(commit kadm.OffsetResponse) { h.Commits[0][commit.Partition] = commit.At })
	for int64(len(h.Log)) < stored {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return "", err
		}
		fetches.EachRecord(func(r *kgo.Record) { h.Log = append(h.Log, found(r)) })
	}
	tolerated, err := h.Check()
	return fmt.Sprintf("%d records, none lost, repeated or reordered; %d reached the group twice", h.Sent, tolerated.Redelivered), err
}
