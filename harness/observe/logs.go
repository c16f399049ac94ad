package observe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

const quietRequests = 200

type logLine struct {
	Timestamp      time.Time
	Level, Message string
}

// logs wants JSON on every line, silence under load, no error in a rolling restart, and one warning from each
// node when the collector has gone.
func (o *observed) logs(ctx context.Context) error {
	before, err := o.countLines("")
	if err != nil {
		return err
	}
	for range quietRequests {
		if err := o.produce(ctx); err != nil {
			return err
		}
	}
	// A machine that is overloaded has elections to report.
	after, err := o.countLines("")
	noise := fmt.Sprintf("%d requests have made %d lines", quietRequests, after-before)
	if err != nil || after-before > quietRequests/4 {
		return errors.Join(err, errors.New(noise))
	}
	log.Print(noise)

	for _, node := range o.Nodes {
		o.configure(node, 1)
		if err := o.restart(ctx, node); err != nil {
			return err
		}
	}
	const complaint = "cannot export spans"
	if before, err = o.countLines(complaint); err != nil {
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
	if after, err := o.countLines(complaint); err != nil || after == 0 || after-before > len(o.Nodes) {
		return errors.Join(err, fmt.Errorf("the nodes say %q %d times", complaint, after-before))
	}
	return o.Nodes[0].Terminate(ctx)
}

// countLines counts those of all nodes whose message holds a text.
func (o *observed) countLines(text string) (count int, err error) {
	for _, node := range o.Nodes {
		lines, err := readLog(node)
		if err != nil {
			return 0, err
		}
		for _, line := range lines {
			if strings.Contains(line.Message, text) {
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
