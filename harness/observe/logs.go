package observe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

const (
	quietRequests = 50
	// awkward is a group whose name would break a line that did not escape it.
	awkward = "two \"quoted\"\nlines"
)

type logLine struct {
	Timestamp      time.Time
	Level, Message string
	Group          string
}

// logs wants JSON on every line, a group's name as it is, silence under load, no error in a rolling restart, and
// one warning from each node when the collector has gone.
func (o *observed) logs(ctx context.Context) error {
	member, err := o.join(ctx, awkward, kgo.Balancers(kgo.RangeBalancer()))
	if err != nil {
		return err
	}
	member.Close()
	if count, err := o.countLines(func(line logLine) bool { return line.Group == awkward }); err != nil || count == 0 {
		return errors.Join(err, fmt.Errorf("no line has the group %q", awkward))
	}
	// An overloaded machine has elections to report, so one silent round is enough.
	if err := wait.Until(ctx, "load that logs nothing", func(context.Context) error { return o.quietRound(ctx) }); err != nil {
		return err
	}
	if err := o.sampleAll(ctx); err != nil {
		return err
	}
	const complaint = "cannot export spans"
	before, err := o.countLines(saying(complaint))
	if err != nil {
		return err
	}
	o.collector.stop()
	err = wait.Until(ctx, "the nodes to miss their collector", func(ctx context.Context) error {
		if err := errors.Join(o.produce(ctx), o.Settle(ctx, o.topic)); err != nil {
			return err
		}
		for _, node := range o.Nodes {
			if samples, err := node.Metrics(ctx); err != nil || samples["loglane_dropped_spans_total"] < 30 {
				return errors.Join(err, fmt.Errorf("%v has dropped few spans", node))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if after, err := o.countLines(saying(complaint)); err != nil || after == 0 || after-before > len(o.Nodes) {
		return errors.Join(err, fmt.Errorf("the nodes say %q %d times", complaint, after-before))
	}
	return o.Nodes[0].Terminate(ctx)
}

func (o *observed) quietRound(ctx context.Context) error {
	before, err := o.countLines(saying(""))
	for sent := 0; err == nil && sent < quietRequests; sent++ {
		err = o.produce(ctx)
	}
	if err != nil {
		return err
	}
	after, err := o.countLines(saying(""))
	if err == nil && after > before {
		err = fmt.Errorf("%d requests have made %d lines", quietRequests, after-before)
	}
	return err
}

func saying(text string) func(logLine) bool {
	return func(line logLine) bool { return strings.Contains(line.Message, text) }
}

// countLines counts those of all nodes.
func (o *observed) countLines(matches func(logLine) bool) (count int, err error) {
	for _, node := range o.Nodes {
		lines, err := readLog(node)
		if err != nil {
			return 0, err
		}
		for _, line := range lines {
			if matches(line) {
				count++
			}
		}
	}
	return count, nil
}

// readLog fails at a line that is malformed, is an error, or quotes a record.
func readLog(node *cluster.Node) (lines []logLine, err error) {
	all, err := node.Log()
	// The node may be in the middle of its last line.
	for text := range strings.Lines(all[:strings.LastIndexByte(all, '\n')+1]) {
		var line logLine
		err := json.Unmarshal([]byte(text), &line)
		if err != nil || line.Timestamp.IsZero() || line.Message == "" || line.Level == "ERROR" || strings.Contains(text, secret) {
			return nil, errors.Join(err, fmt.Errorf("%v has logged %s", node, text))
		}
		lines = append(lines, line)
	}
	return lines, err
}
