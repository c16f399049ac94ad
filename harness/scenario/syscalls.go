package scenario

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/machine"
)

const (
	tracedBytes = 100_000_000
	// copyAllowance is for what must be copied: headers, other answers, and the first block of each file.
	copyAllowance = tracedBytes / 50
)

// Syscalls traces one node while it stores records, and while it serves them cold to a first and to a second reader.
// It does so with io_uring, and with io_uring denied.
func Syscalls(ctx context.Context, options cluster.Options) error {
	options.Nodes, options.Unstarted = 1, true
	for _, denied := range []bool{false, true} {
		err := cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
			return (&tracing{cluster: c, denied: denied}).run(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

type tracing struct {
	cluster *cluster.Cluster
	denied  bool
	// These cover the latest work.
	trace   trace
	metrics map[string]float64
	unmet   []error
}

func (t *tracing) run(ctx context.Context) error {
	c := t.cluster
	var topic string
	err := t.observe(ctx, "produce", nil, func() (err error) {
		if topic, err = c.CreateTopic(ctx, "traced", 1); err != nil {
			return err
		}
		return fill(ctx, c, topic, tracedBytes)
	})
	if err != nil {
		return err
	}
	t.checkWrites()

	readCold := func() error {
		if err := machine.Evict(c.Node(1).DataDir); err != nil {
			return err
		}
		const records = tracedBytes / floodRecordBytes
		count, err := c.Read(ctx, topic, cluster.Offsets{0: records}, func(*kgo.Record) {})
		t.expect(count == records, "every record is read back")
		return err
	}
	if err := t.observe(ctx, "first-fetch", nil, readCold); err != nil {
		return err
	}
	t.checkFirstFetch()
	if err := t.observe(ctx, "second-fetch", readCold, readCold); err != nil {
		return err
	}
	t.checkSecondFetch()

	text, err := c.Node(1).Log()
	if warnings := strings.Count(text, "io_uring is unavailable"); t.denied {
		t.expect(warnings == 3, "each of the three runs says once that io_uring is unavailable")
	} else {
		t.expect(warnings == 0, "this machine allows io_uring")
	}
	return errors.Join(append(t.unmet, err)...)
}

// observe runs the node under strace for the length of some work, and of what comes before it, if anything.
func (t *tracing) observe(ctx context.Context, name string, before, work func() error) (err error) {
	node, prefix := t.cluster.Node(1), filepath.Join(t.cluster.Dir, name)
	node.Wrapper = straceCommand(prefix, t.denied)
	if err := cluster.Start(ctx, node); err != nil {
		return err
	}
	if before != nil {
		if err := before(); err != nil {
			return err
		}
	}
	// What was read so far, in recovery too, is no part of the work.
	traceBefore, noTrace := readTrace(prefix)
	metricsBefore, noMetrics := node.Metrics(ctx)
	if err := errors.Join(noTrace, noMetrics); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	if t.metrics, err = node.Metrics(ctx); err != nil {
		return err
	}
	if err := node.Terminate(ctx); err != nil {
		return err
	}
	if t.trace, err = readTrace(prefix); err != nil {
		return err
	}
	t.trace.subtract(traceBefore)
	for name, before := range metricsBefore {
		t.metrics[name] -= before
	}
	var counters strings.Builder
	for _, name := range []string{"uring_writes", "plain_writes", "written_bytes", "read_bytes", "direct_bytes", "lent_bytes", "mapped_bytes", "spliced_bytes", "sendfile_bytes"} {
		fmt.Fprintf(&counters, "\n\t/metrics %-15s %d", name, t.counter(name))
	}
	log.Printf("%s of %d MB, io_uring denied: %t%v%v", name, int(tracedBytes/1e6), t.denied, t.trace, &counters)
	return nil
}

func (t *tracing) counter(name string) int64 {
	value, found := t.metrics["loglane_"+name+"_total"]
	if !found {
		t.unmet = append(t.unmet, fmt.Errorf("/metrics has no counter %s", name))
	}
	return int64(value)
}

func (t *tracing) expect(holds bool, claim string) {
	if holds {
		log.Printf("ok: %s", claim)
	} else {
		t.unmet = append(t.unmet, fmt.Errorf("not so: %s", claim))
	}
}

func (t *tracing) checkWrites() {
	written, entered := t.trace.sum(onSegment, copiesOut...), t.trace.sum(onRing, "io_uring_enter")
	t.expect(t.counter("written_bytes") >= tracedBytes, "the counters cover the records")
	if t.denied {
		t.expect(t.counter("uring_writes") == 0 && entered.calls == 0, "io_uring is not used")
		t.expect(t.counter("plain_writes") > 0 && written.bytes >= tracedBytes, "plain calls write the segments")
		t.expect(t.trace.sum(onSegment, "fdatasync").calls > 0, "the segments are synced")
	} else {
		t.expect(t.counter("uring_writes") > 0 && entered.calls > 0, "io_uring writes the segments")
		t.expect(t.counter("plain_writes") == 0 && written.calls == 0, "no plain call writes to a segment")
	}
}

func (t *tracing) checkCopies() {
	t.expect(t.trace.sum(onSocket, copiesOut...).bytes < copyAllowance, "under 2% of the bytes are copied to a socket")
	t.expect(t.trace.sum(onSegment, copiesIn...).bytes-t.counter("direct_bytes") < copyAllowance, "under 2% of the bytes are copied from a segment")
}

// The batches are large, but for a few at the producer's start and end.
func (t *tracing) checkFirstFetch() {
	t.checkCopies()
	lent := min(t.counter("direct_bytes"), t.counter("lent_bytes"), t.trace.sum(onPipe, "vmsplice").bytes)
	t.expect(lent > tracedBytes/2, "most records go from the disk into memory whose pages the socket takes")
}

func (t *tracing) checkSecondFetch() {
	t.checkCopies()
	sendfile := t.trace.sum(onSocket, "sendfile")
	if t.denied {
		t.expect(min(t.counter("sendfile_bytes"), sendfile.bytes) > tracedBytes-copyAllowance, "sendfile sends the records")
	} else {
		t.expect(t.counter("spliced_bytes") > tracedBytes-copyAllowance && sendfile.calls == 0, "io_uring splices the records")
	}
}
