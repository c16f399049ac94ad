package apps

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/wait"
)

// A checker judges an application's output, given that its input was the numbers from 0 or the words that stand for them.
type checker interface {
	// see takes the next record.
	see(key, value string) error
	// finish fails unless the records so far are the whole output for that many inputs.
	finish(inputs int64) error
}

// numbers wants each number once, in any order.
type numbers map[int64]bool

func (seen numbers) see(_, value string) error {
	number, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return fmt.Errorf("%q is not a number", value)
	}
	if seen[number] {
		return fmt.Errorf("%d is there twice", number)
	}
	seen[number] = true
	return nil
}

func (seen numbers) finish(inputs int64) error {
	for number := range inputs {
		if !seen[number] {
			return fmt.Errorf("%d is missing, and %d of %d numbers are there", number, len(seen), inputs)
		}
	}
	if int64(len(seen)) != inputs {
		return fmt.Errorf("%d numbers are there, and only %d were sent", len(seen), inputs)
	}
	return nil
}

// word gives about 50 words, of which some are more common than others.
func word(number int64) string { return fmt.Sprint("word-", number*number%100+number%3) }

// counts wants each word's count to go up by one at a time, to the number of times that it was sent.
type counts map[string]int64

func (last counts) see(word, count string) error {
	if last[word]++; count != fmt.Sprint(last[word]) {
		return fmt.Errorf("the count of %s goes from %d to %s", word, last[word]-1, count)
	}
	return nil
}

func (last counts) finish(inputs int64) error {
	sent := counts{}
	for number := range inputs {
		sent[word(number)]++
	}
	if !maps.Equal(last, sent) {
		return fmt.Errorf("the counts are %v, and should be %v", last, sent)
	}
	return nil
}

// verify has a checker judge the committed records of a topic, and returns how many others the topic holds.
func (t *test) verify(ctx context.Context, topic string, check checker, inputs int64) (aborted int64, err error) {
	var flaw error
	committed, err := t.ReadCommitted(ctx, topic, func(r *kgo.Record) {
		if flaw == nil {
			flaw = check.see(string(r.Key), string(r.Value))
		}
	})
	if err = errors.Join(err, flaw); err == nil {
		err = check.finish(inputs)
	}
	if err != nil {
		return 0, fmt.Errorf("in %s: %w", topic, err)
	}
	ends, err := t.EndOffsets(ctx, topic)
	if err != nil {
		return 0, err
	}
	all, err := t.Read(ctx, topic, ends, func(*kgo.Record) {})
	return all - committed, err
}

// awaitCommits waits until a group's offsets are past all committed records of a topic, and not past its end.
func (t *test) awaitCommits(ctx context.Context, group, topic string) error {
	next := map[int32]int64{}
	if _, err := t.ReadCommitted(ctx, topic, func(r *kgo.Record) { next[r.Partition] = r.Offset + 1 }); err != nil {
		return err
	}
	ends, err := t.EndOffsets(ctx, topic)
	if err != nil {
		return err
	}
	return wait.Until(ctx, "the offsets of "+group, func(ctx context.Context) error {
		committed, err := t.Committed(ctx, group, topic)
		for partition, end := range ends {
			if offset := committed[partition]; err == nil && (offset < next[partition] || offset > end) {
				err = fmt.Errorf("they are %v, and should be from %v to %v", committed, next, ends)
			}
		}
		return err
	})
}
