package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"os/exec"
	"time"

	"loglane/harness/history"
	"loglane/harness/report"
)

// pipe sends lines through the command line and back, and the same through kcat, in turn and each on its defaults.
func pipe(ctx context.Context, t *trial) error {
	c, count := t.cluster, int(t.Backlog*1e6)
	var lines []byte
	for id := range count {
		lines = append(history.Payload{ValueBytes: cmp.Or(t.RecordBytes, 100)}.Append(lines, int64(id)), '\n')
	}
	kcat := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, "kcat", append([]string{"-q", "-b", c.Bootstrap()}, args...)...)
	}
	times := map[string]*report.Figure{}
	var output bytes.Buffer
	output.Grow(len(lines) + bytes.MinRead)
	run := func(name string, cmd *exec.Cmd, input []byte) error {
		var complaints bytes.Buffer
		output.Reset()
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &output, &complaints
		start := time.Now()
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w\n%s", name, err, &complaints)
		}
		took := milliseconds(time.Since(start))
		t.Record(name+", ms", took)
		times[name] = cmp.Or(times[name], &report.Figure{})
		times[name].Samples = append(times[name].Samples, took)
		return nil
	}
	for i := range 2 * t.Windows {
		topic, err := c.CreateTopic(ctx, "pipe", cmp.Or(t.Partitions, 12))
		if err != nil {
			return err
		}
		tool, produce, consume := "loglane", c.Command(ctx, "produce", topic), c.Command(ctx, "consume", topic, "--from", "earliest", "--count", fmt.Sprint(count))
		if i%2 == 1 {
			tool, produce, consume = "kcat", kcat("-P", "-t", topic), kcat("-C", "-t", topic, "-o", "beginning", "-c", fmt.Sprint(count))
		}
		if err := run(tool+" produces", produce, lines); err != nil {
			return err
		}
		if err := run(tool+" consumes", consume, nil); err != nil {
			return err
		}
		if digest(output.Bytes()) != digest(lines) {
			return fmt.Errorf("the %d bytes that %s read are not the lines that it wrote", output.Len(), tool)
		}
	}
	for _, verb := range []string{" produces", " consumes"} {
		t.Record("time that loglane"+verb+" ÷ kcat's", times["loglane"+verb].Median()/times["kcat"+verb].Median())
	}
	return nil
}

// digest is the same for the same lines in any order.
func digest(text []byte) (sum uint64) {
	for line := range bytes.Lines(text) {
		sum += uint64(crc32.ChecksumIEEE(line))
	}
	return sum
}
