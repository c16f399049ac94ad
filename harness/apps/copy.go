package apps

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/tools"
	"loglane/harness/wait"
)

const (
	copiedRecords, recordsPerTransaction = 200, 20
	// longTransaction is a timeout that no stalled machine reaches.
	longTransaction = 10 * time.Minute
)

// copyTwice has franz-go write numbers, Java copy them and franz-go copy them again, each aborting some transactions.
func (t *test) copyTwice(ctx context.Context) (summary string, err error) {
	var input string
	var aborted int64
	for _, stage := range []struct {
		// Kafka's copier reads one partition, and writes to the same one.
		partitions int
		run        func(ctx context.Context, input, output string) error
	}{{1, t.writeNumbers}, {1, t.copyWithJava}, {partitions, t.copyWithFranz}} {
		output, err := t.CreateTopic(ctx, t.name, stage.partitions)
		if err != nil {
			return "", err
		}
		if err := stage.run(ctx, input, output); err != nil {
			return "", fmt.Errorf("write %s: %w", output, err)
		}
		count, err := t.verify(ctx, output, numbers{}, copiedRecords)
		if err == nil {
			err = t.checkEpochs(ctx, output)
		}
		if err == nil && input != "" {
			err = t.awaitCommits(ctx, output, input)
		}
		if err != nil {
			return "", err
		}
		input, aborted = output, aborted+count
	}
	return fmt.Sprintf("%d records once in each of three topics, beside %d aborted ones", copiedRecords, aborted), nil
}

// checkEpochs fails if a client has fallen back from KIP-890, under which each transaction has an epoch of its own.
func (t *test) checkEpochs(ctx context.Context, topic string) error {
	epochs := map[int16]bool{}
	_, err := t.ReadCommitted(ctx, topic, func(r *kgo.Record) { epochs[r.ProducerEpoch] = true })
	if least := copiedRecords / recordsPerTransaction; err == nil && len(epochs) < least {
		return fmt.Errorf("%s has %d producer epochs for at least %d transactions", topic, len(epochs), least)
	}
	return err
}

// writerOf retries at once. On its defaults franz-go waits up to 5 s whenever a Produce meets a transaction that is still ending.
func writerOf(topic string) []kgo.Opt {
	return append(cluster.Eager(50*time.Millisecond),
		kgo.TransactionalID(topic), kgo.TransactionTimeout(longTransaction), kgo.DefaultProduceTopic(topic))
}

// writeNumbers aborts every fourth transaction, and writes its numbers again in the next.
func (t *test) writeNumbers(ctx context.Context, _, output string) error {
	client, err := t.Client(writerOf(output)...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	for attempt, first := 0, 0; first < copiedRecords; attempt++ {
		var records []*kgo.Record
		for number := first; number < first+recordsPerTransaction; number++ {
			records = append(records, kgo.KeyStringRecord(fmt.Sprint(number), fmt.Sprint(number)))
		}
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
		commit := attempt%4 != 0
		if err := client.EndTransaction(ctx, kgo.TransactionEndTry(commit)); err != nil {
			return err
		}
		if commit {
			first += recordsPerTransaction
		}
	}
	return nil
}

// copyWithJava runs the copier of Kafka's own system tests. The output's name is also its group and transactional id.
func (t *test) copyWithJava(ctx context.Context, input, output string) error {
	jars, err := tools.KafkaClassPath(ctx)
	if err != nil {
		return err
	}
	arguments := fmt.Sprintf("--broker-list %s --input-topic %s --input-partition 0 --output-topic %s --consumer-group %[3]s --transactional-id %[3]s "+
		"--max-messages %d --transaction-size %d --transaction-timeout %d --use-group-metadata --enable-random-aborts",
		t.Bootstrap(), input, output, copiedRecords, recordsPerTransaction, longTransaction.Milliseconds())
	_, err = runToEnd(ctx, append(clients.JavaCommand(jars, "org.apache.kafka.tools.TransactionalMessageCopier"), strings.Fields(arguments)...))
	return err
}

// copyWithFranz copies as the one member of a group.
func (t *test) copyWithFranz(ctx context.Context, input, output string) error {
	session, err := kgo.NewGroupTransactSession(append(writerOf(output), kgo.SeedBrokers(strings.Split(t.Bootstrap(), ",")...),
		kgo.ConsumeTopics(input), kgo.ConsumerGroup(output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	if err != nil {
		return err
	}
	defer session.Close()
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	for attempt, copied := 1, 0; copied < copiedRecords; attempt++ {
		fetches := session.PollRecords(ctx, recordsPerTransaction)
		var records []*kgo.Record
		fetches.EachRecord(func(r *kgo.Record) { records = append(records, kgo.KeySliceRecord(r.Key, r.Value)) })
		if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
			return err
		}
		if err := session.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
		committed, err := session.End(ctx, attempt%4 != 0)
		if err != nil {
			return err
		}
		if committed {
			copied += len(records)
		}
	}
	return nil
}
