package bench

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"loglane/harness/clients"
	"loglane/harness/report"
)

// kafkaPerf has Kafka's producer test fill a topic, and its consumer test read it.
func kafkaPerf(ctx context.Context, t *trial) error {
	records := int64(t.Backlog * 200_000)
	return t.sample(func(result *report.Result) error {
		return t.withRecords(ctx, 12, records, func(arguments string) error {
			err := t.runTool(ctx, result, "ProducerPerformance", arguments+" --record-size 1024 --throughput -1",
				fmt.Sprintf(`(?m)^%d records sent, ([\d.]+) records/sec.* (\d+) ms 99th`, records), "produced, records/s", "producer's p99, ms")
			if err != nil {
				return err
			}
			// The last column is the rate without the time that joining the group took.
			return t.runTool(ctx, result, "ConsumerPerformance", arguments+" --timeout 60000 --group "+t.cluster.Name("group"),
				fmt.Sprintf(`(?m), %d, [\d.]+, \d+, \d+, [\d.]+, ([\d.]+)$`, records), "consumed, records/s")
		})
	})
}

// kafkaLatency runs Kafka's end-to-end test, which sends a record, reads and compares it, and then sends the next.
func kafkaLatency(ctx context.Context, t *trial) error {
	return t.sample(func(result *report.Result) error {
		return t.withRecords(ctx, 1, int64(max(1, t.Backlog*1000)), func(arguments string) error {
			return t.runTool(ctx, result, "EndToEndLatency", arguments+" --record-size 1024 --producer-acks all",
				`(?s)Avg latency: ([\d.]+) ms.* 99th = (\d+)`, "mean, ms", "p99, whole ms")
		})
	})
}

// withRecords gives a tool the arguments that name a new topic and a number of records, which it must write there.
func (t *trial) withRecords(ctx context.Context, partitions int, records int64, use func(arguments string) error) error {
	topic, err := t.cluster.CreateTopic(ctx, "bench", partitions)
	if err != nil {
		return err
	}
	if err := t.guard(ctx, topic, func() error { return use(fmt.Sprint("--topic ", topic, " --num-records ", records)) }); err != nil {
		return err
	}
	if ends, err := t.cluster.EndOffsets(ctx, topic); err != nil {
		return err
	} else if ends.Sum() != records {
		return fmt.Errorf("%d records were sent, and the log has %d offsets", records, ends.Sum())
	}
	return t.cluster.DeleteTopic(ctx, topic)
}

// runTool records, as each of the measures, the number in a group of the pattern.
func (t *trial) runTool(ctx context.Context, result *report.Result, class, arguments, pattern string, measures ...string) error {
	output, err := clients.Tools{Bootstrap: t.cluster.Bootstrap(), Names: strings.NewReplacer()}.Run(ctx, class, arguments, pattern)
	if err != nil {
		return err
	}
	for i, text := range regexp.MustCompile(pattern).FindStringSubmatch(output)[1:] {
		sample, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return err
		}
		result.Record(measures[i], sample)
	}
	return nil
}
