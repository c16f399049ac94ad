package groups

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ledger judges the events of one group's members. It names a partition as TOPIC/NUMBER.
type ledger struct {
	owners map[string]string
	// received counts the deliveries of each offset.
	received map[string]map[int64]int
	// committed holds the offsets of acknowledged commits.
	committed map[string][]int64
	// revocations counts each member's revoke and lost callbacks that took something away.
	revocations map[string]int
	// errors holds each member's first.
	errors map[string]string
	closed map[string]bool
	// stalled members own nothing. Until they learn so, their callbacks are old news that waited for a poll.
	stalled map[string]bool
	// streams lists the nodes that have served each gRPC member.
	streams map[string][]string
	// story is the events that moved partitions, to show after a failure.
	story []string
}

func newLedger() *ledger {
	return &ledger{
		owners: map[string]string{}, received: map[string]map[int64]int{}, committed: map[string][]int64{},
		revocations: map[string]int{}, errors: map[string]string{}, closed: map[string]bool{},
		stalled: map[string]bool{}, streams: map[string][]string{},
	}
}

// apply takes one line of clients.HostCommand's events, and fails if it breaks a rule.
func (l *ledger) apply(line string) error {
	words := strings.Fields(line)
	if len(words) < 2 {
		return fmt.Errorf("not an event: %q", line)
	}
	member, event, rest := words[0], words[1], words[2:]
	if l.stalled[member] && (event == "assigned" || event == "record") {
		return nil
	}
	if event == "record" || event == "committed" {
		return l.applyOffset(member, event, rest)
	}
	if len(rest) > 0 || event == "closed" || event == "stalled" {
		l.story = append(l.story, line)
	}
	switch event {
	case "assigned":
		for _, partition := range rest {
			if owner := l.owners[partition]; owner != "" && owner != member {
				return fmt.Errorf("%s was given %s, which %s owns", member, partition, owner)
			}
			l.owners[partition] = member
		}
	case "revoked", "lost":
		l.revocations[member] += min(1, len(rest))
		l.release(member, rest)
		delete(l.stalled, member)
	case "closed":
		l.closed[member] = true
		l.release(member, l.owned(member))
	case "stream":
		l.streams[member] = append(l.streams[member], rest...)
	case "stalled":
		l.stall(member)
	case "error":
		if l.errors[member] == "" {
			l.errors[member] = strings.Join(rest, " ")
		}
	default:
		return fmt.Errorf("not an event: %q", line)
	}
	return nil
}

func (l *ledger) applyOffset(member, event string, words []string) error {
	if len(words) != 2 {
		return fmt.Errorf("%s: not a partition and an offset: %q", member, words)
	}
	partition := words[0]
	offset, err := strconv.ParseInt(words[1], 10, 64)
	if err != nil {
		return err
	}
	if event == "committed" {
		l.committed[partition] = append(l.committed[partition], offset)
		return nil
	}
	if owner := l.owners[partition]; owner != member {
		return fmt.Errorf("%s received a record of %s, whose owner is %q", member, partition, owner)
	}
	if l.received[partition] == nil {
		l.received[partition] = map[int64]int{}
	}
	l.received[partition][offset]++
	return nil
}

func (l *ledger) stall(member string) {
	l.stalled[member] = true
	l.release(member, l.owned(member))
}

func (l *ledger) release(member string, partitions []string) {
	for _, partition := range partitions {
		if l.owners[partition] == member {
			delete(l.owners, partition)
		}
	}
}

func (l *ledger) owned(member string) (partitions []string) {
	for partition, owner := range l.owners {
		if owner == member {
			partitions = append(partitions, partition)
		}
	}
	slices.Sort(partitions)
	return partitions
}

// receivedAll fails unless the offsets received of a partition are exactly those from start up to end.
func (l *ledger) receivedAll(partition string, start, end int64) error {
	for offset := start; offset < end; offset++ {
		if l.received[partition][offset] == 0 {
			return fmt.Errorf("nobody has received %s at %d of %d; its owner is %q", partition, offset, end, l.owners[partition])
		}
	}
	if extra := int64(len(l.received[partition])) - (end - start); extra > 0 {
		return fmt.Errorf("%d records of %s were received from outside offsets %d to %d", extra, partition, start, end)
	}
	return nil
}
