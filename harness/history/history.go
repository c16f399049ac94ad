// Package history decides whether what clients saw is what a correct cluster may show. It does no I/O.
package history

import (
	"errors"
	"fmt"
)

// Foreign is the id of a record that no producer sent, or whose bytes have changed.
const Foreign = -1

// Record says where somebody found, or was promised, a record. One producer numbers its records from 0.
type Record struct {
	ID        int64
	Partition int32
	// Offset is negative in an acknowledgement without one. librdkafka gives such a report when it infers that a
	// batch was stored from the acknowledgement of a later one.
	Offset int64
}

// History is all that was observed of one topic.
type History struct {
	// Sent is how many records the producer was given. Each must have been acknowledged.
	Sent int64
	// Idempotent says that the producer's retries can neither repeat nor reorder records.
	Idempotent bool
	Acked      []Record
	// Log is the topic as read afterwards, each partition in order.
	Log []Record
	// Consumed is what the members of the group received, in any order.
	Consumed []Record
	// Commits are the group's committed offsets by partition, from polls made one after another.
	// The last was made after the members had read everything and left.
	Commits []map[int32]int64
}

// Tolerated counts what is allowed but worth knowing.
type Tolerated struct {
	// Duplicates and Reordered are left in the log by the retries of a producer that is not idempotent.
	Duplicates, Reordered int
	// Redelivered records reached the group more than once.
	Redelivered int
	// Unplaced acknowledgements named no offset.
	Unplaced int
}

// The rules that a history can break.
var (
	ErrUnacknowledged = errors.New("a record was never acknowledged")
	ErrLost           = errors.New("an acknowledged record is missing")
	ErrMisplaced      = errors.New("a record is not at the offset acknowledged")
	ErrDuplicated     = errors.New("a record is in the log twice")
	ErrReordered      = errors.New("records are out of order")
	ErrForeign        = errors.New("the log holds a record that nobody sent")
	ErrGap            = errors.New("offsets do not count up from 0")
	ErrDiverged       = errors.New("the group read a record that the log does not have there")
	ErrUnconsumed     = errors.New("the group never read a record")
	ErrCommitWentBack = errors.New("a committed offset went back")
	ErrLastCommit     = errors.New("the group's last commit is not the end of the log")
)

// Check returns every rule that the history breaks, each with its first example.
func (h *History) Check() (Tolerated, error) {
	c := checker{History: h, partitions: map[int32][]int64{}, homes: map[int64]int32{}, broken: map[error]*breach{}}
	c.checkLog()
	c.checkAcks()
	c.checkConsumed()
	c.checkCommits()
	var errs []error
	for _, b := range c.breaches {
		errs = append(errs, fmt.Errorf("%w (%d times), first: %s", b.rule, b.count, b.example))
	}
	return c.tolerated, errors.Join(errs...)
}

type breach struct {
	rule    error
	count   int
	example string
}

type checker struct {
	*History
	// partitions holds the ids in the log, by offset.
	partitions map[int32][]int64
	// homes holds the partition of each id in the log.
	homes     map[int64]int32
	tolerated Tolerated
	broken    map[error]*breach
	breaches  []*breach
}

func (c *checker) report(rule error, format string, args ...any) {
	if c.broken[rule] == nil {
		c.broken[rule] = &breach{rule: rule, example: fmt.Sprintf(format, args...)}
		c.breaches = append(c.breaches, c.broken[rule])
	}
	c.broken[rule].count++
}

func (c *checker) inLog(r Record) bool {
	ids := c.partitions[r.Partition]
	return r.Offset >= 0 && r.Offset < int64(len(ids)) && ids[r.Offset] == r.ID
}

func (c *checker) checkLog() {
	newest := map[int32]int64{}
	for _, r := range c.Log {
		if due := len(c.partitions[r.Partition]); r.Offset != int64(due) {
			c.report(ErrGap, "%+v where offset %d was due", r, due)
		}
		c.partitions[r.Partition] = append(c.partitions[r.Partition], r.ID)
		_, repeated := c.homes[r.ID]
		late := r.ID < newest[r.Partition]
		switch {
		case r.ID < 0 || r.ID >= c.Sent:
			c.report(ErrForeign, "%+v", r)
			continue
		case repeated && c.Idempotent:
			c.report(ErrDuplicated, "%+v", r)
		case repeated:
			c.tolerated.Duplicates++
		case late && c.Idempotent:
			c.report(ErrReordered, "%+v after id %d", r, newest[r.Partition])
		case late:
			c.tolerated.Reordered++
		}
		c.homes[r.ID] = r.Partition
		newest[r.Partition] = max(newest[r.Partition], r.ID)
	}
}

func (c *checker) checkAcks() {
	acked := make(map[int64]bool, len(c.Acked))
	for _, r := range c.Acked {
		acked[r.ID] = true
		home, stored := c.homes[r.ID]
		switch {
		case !stored:
			c.report(ErrLost, "%+v", r)
		case r.Offset < 0 && home == r.Partition:
			c.tolerated.Unplaced++
		case !c.inLog(r):
			c.report(ErrMisplaced, "%+v", r)
		}
	}
	for id := range c.Sent {
		if !acked[id] {
			c.report(ErrUnacknowledged, "id %d", id)
		}
	}
}

func (c *checker) checkConsumed() {
	consumed := make(map[Record]bool, len(c.Log))
	for _, r := range c.Consumed {
		if !c.inLog(r) {
			c.report(ErrDiverged, "%+v", r)
		}
		if consumed[r] {
			c.tolerated.Redelivered++
		}
		consumed[r] = true
	}
	for _, r := range c.Log {
		if !consumed[r] {
			c.report(ErrUnconsumed, "%+v", r)
		}
	}
}

func (c *checker) checkCommits() {
	var last map[int32]int64
	for i, poll := range c.Commits {
		for partition, before := range last {
			if now, found := poll[partition]; !found {
				c.report(ErrCommitWentBack, "partition %d from %d to none, at poll %d", partition, before, i)
			} else if now < before {
				c.report(ErrCommitWentBack, "partition %d from %d to %d, at poll %d", partition, before, now, i)
			}
		}
		last = poll
	}
	for partition, ids := range c.partitions {
		if last[partition] != int64(len(ids)) {
			c.report(ErrLastCommit, "partition %d is at %d of %d", partition, last[partition], len(ids))
		}
	}
}
