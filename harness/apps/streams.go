package apps

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// countWords runs the Kafka Streams job of WordCount.java.
func (t *test) countWords(ctx context.Context) (string, error) {
	command, err := streams.prepare(ctx, "WordCount")
	if err != nil {
		return "", err
	}
	input, noInput := t.CreateTopic(ctx, "words", partitions)
	output, noOutput := t.CreateTopic(ctx, "counts", partitions)
	producer, err := t.Client(append(cluster.Eager(100*time.Millisecond), kgo.DefaultProduceTopic(input), kgo.ProducerLinger(0))...)
	if err := errors.Join(noInput, noOutput, err); err != nil {
		return "", err
	}
	defer producer.Close()
	s := &service{
		test: t, output: output, newChecker: func() checker { return counts{} },
		command: func(_ int, dir string) ([]string, error) {
			return slices.Concat(command, []string{t.Bootstrap(), t.name, dir, input, output}), nil
		},
		feed: func(ctx context.Context, from, to int64) error {
			var records []*kgo.Record
			for number := from; number < to; number++ {
				records = append(records, kgo.KeyStringRecord(fmt.Sprint(number), word(number)))
			}
			return producer.ProduceSync(ctx, records...).FirstErr()
		},
	}
	repartition, changelog := t.name+"-words-repartition", t.name+"-counts-changelog"
	aborted, err := s.run(ctx,
		func(ctx context.Context) error { return t.Settle(ctx, repartition, changelog) },
		func(ctx context.Context) error {
			return errors.Join(t.awaitCommits(ctx, t.name, input), t.awaitPurge(ctx, repartition))
		})
	if err == nil && aborted == 0 {
		err = errors.New("no kill met an open transaction, so the run has shown too little")
	}
	return fmt.Sprintf("%d words counted exactly, beside %d aborted counts", s.fed.Load(), aborted), err
}

// awaitPurge waits until Streams has deleted from each partition of a repartition topic some of what it has processed.
func (t *test) awaitPurge(ctx context.Context, topic string) error {
	return wait.Until(ctx, "a purge of "+topic, func(ctx context.Context) error {
		starts, err := t.StartOffsets(ctx, topic)
		for _, start := range starts {
			if start == 0 {
				return fmt.Errorf("its partitions start at %v", starts)
			}
		}
		return err
	})
}
