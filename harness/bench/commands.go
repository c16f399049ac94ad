package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"os/exec"
	"time"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/history"
	"loglane/harness/report"
	"loglane/harness/tools"
)

// pipe sends lines through a command line and back. On Kafka that is kcat; on Loglane it is its own, and then kcat too.
func pipe(ctx context.Context, t *trial) error {
	c, count := t.cluster, int(t.Backlog*1e6)
	var lines []byte
	for id := range count {
		lines = append(history.Payload{ValueBytes: cmp.Or(t.RecordBytes, 100)}.Append(lines, int64(id)), '\n')
	}
	type tool func(topic string) (produce, consume *exec.Cmd)
	own := func(topic string) (produce, consume *exec.Cmd) {
		return c.Command(ctx, "produce", topic), c.Command(ctx, "consume", topic, "--from", "earliest", "--count", fmt.Sprint(count))
	}
	kcat := func(topic string) (produce, consume *exec.Cmd) {
		command := func(args ...string) *exec.Cmd {
			return exec.CommandContext(ctx, "kcat", append([]string{"-q", "-b", c.Bootstrap(), "-t", topic}, args...)...)
		}
		// On its defaults, it rests for a second whenever its queue is full.
		return command("-P"), command("-C", "-o", "beginning", "-c", fmt.Sprint(count),
			"-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000")
	}
	var output bytes.Buffer
	output.Grow(len(lines) + bytes.MinRead)
	roundTrip := func(result *report.Result, label string, commands tool) error {
		topic, err := c.CreateTopic(ctx, "pipe", cmp.Or(t.Partitions, 12))
		if err != nil {
			return err
		}
		produce, consume := commands(topic)
		output.Reset()
		produce.Stdin, consume.Stdout = bytes.NewReader(lines), &output
		if err := timeCommand(result, "producing"+label+", ms", produce); err != nil {
			return err
		}
		if err := timeCommand(result, "consuming"+label+", ms", consume); err != nil {
			return err
		}
		if digest(output.Bytes()) != digest(lines) {
			return fmt.Errorf("the %d bytes that %s read are not the lines that it wrote", output.Len(), consume.Path)
		}
		return c.DeleteTopic(ctx, topic)
	}
	return t.sample(func(result *report.Result) error {
		if c.System == cluster.Kafka {
			return roundTrip(result, "", kcat)
		}
		if err := roundTrip(result, "", own); err != nil {
			return err
		}
		return roundTrip(result, " with kcat", kcat)
	})
}

// topicTool times each system's own tool as it creates a topic, and as it describes it.
func topicTool(ctx context.Context, t *trial) error {
	jars, c := "", t.cluster
	if c.System == cluster.Kafka {
		var err error
		if jars, err = tools.KafkaClassPath(ctx); err != nil {
			return err
		}
	}
	command := func(verb, topic string, args ...string) *exec.Cmd {
		if c.System == cluster.Loglane {
			return c.Command(ctx, append([]string{"topic", verb, topic}, args...)...)
		}
		words := append(clients.JavaCommand(jars, "org.apache.kafka.tools.TopicCommand"), "--bootstrap-server", c.Bootstrap(), "--"+verb, "--topic", topic)
		return exec.CommandContext(ctx, words[0], append(words[1:], args...)...)
	}
	return t.sample(func(result *report.Result) error {
		topic := c.Name("made")
		if err := timeCommand(result, "creating, ms", command("create", topic, "--partitions", "12")); err != nil {
			return err
		}
		if err := c.AwaitTopic(ctx, topic); err != nil {
			return err
		}
		var output bytes.Buffer
		describe := command("describe", topic)
		describe.Stdout = &output
		err := timeCommand(result, "describing, ms", describe)
		if err == nil && bytes.Count(output.Bytes(), []byte("\n")) <= 12 {
			err = fmt.Errorf("12 partitions are described as:\n%s", &output)
		}
		return err
	})
}

func timeCommand(result *report.Result, measure string, cmd *exec.Cmd) error {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	start := time.Now()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w\n%s", measure, err, &complaints)
	}
	result.Record(measure, milliseconds(time.Since(start)))
	return nil
}

// digest is the same for the same lines in any order.
func digest(text []byte) (sum uint64) {
	for line := range bytes.Lines(text) {
		sum += uint64(crc32.ChecksumIEEE(line))
	}
	return sum
}
