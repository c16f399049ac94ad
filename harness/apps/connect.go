package apps

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// workerSettings takes the brokers, the group and the worker's own address.
const workerSettings = `
bootstrap.servers=%[1]s
group.id=%[2]s
config.storage.topic=%[2]s-configs
offset.storage.topic=%[2]s-offsets
status.storage.topic=%[2]s-status
listeners=http://%[3]s
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
consumer.isolation.level=read_committed

# These only keep the run short.
plugin.discovery=service_load
offset.flush.interval.ms=1000
scheduled.rebalance.max.delay.ms=0
session.timeout.ms=10000
heartbeat.interval.ms=1000
consumer.session.timeout.ms=10000
consumer.heartbeat.interval.ms=1000
`

// copyFile has two Kafka Connect workers copy the lines of a growing file to a topic, and from there to another file.
func (t *test) copyFile(ctx context.Context) (string, error) {
	command, err := connect.prepare(ctx, "org.apache.kafka.connect.cli.ConnectDistributed")
	if err != nil {
		return "", err
	}
	topic, noTopic := t.CreateTopic(ctx, "lines", partitions)
	first, noFirst := cluster.FreeAddress()
	second, noSecond := cluster.FreeAddress()
	source, err := os.Create(filepath.Join(t.Dir, "source.txt"))
	if err := errors.Join(noTopic, noFirst, noSecond, err); err != nil {
		return "", err
	}
	defer source.Close()
	workers, sink := []string{first, second}, filepath.Join(t.Dir, "sink.txt")
	s := &service{
		test: t, output: topic, newChecker: func() checker { return numbers{} },
		command: func(index int, dir string) ([]string, error) {
			file := filepath.Join(dir, "worker.properties")
			settings := fmt.Appendf(nil, workerSettings, t.Bootstrap(), t.name, workers[index])
			return slices.Concat(command, []string{file}), os.WriteFile(file, settings, 0o644)
		},
		feed: func(_ context.Context, from, to int64) (err error) {
			for number := from; number < to && err == nil; number++ {
				_, err = fmt.Fprintln(source, number)
			}
			return err
		},
	}
	connectors := map[string]map[string]string{
		// Each transaction lasts for an offset.flush.interval.ms, so that a kill finds one open.
		"source": {
			"connector.class": "FileStreamSource", "file": source.Name(), "topic": topic,
			"exactly.once.support": "required", "transaction.boundary": "interval",
		},
		"sink": {"connector.class": "FileStreamSink", "file": sink, "topics": topic},
	}
	deploy := func(ctx context.Context) (err error) {
		for name, config := range connectors {
			err = errors.Join(err, wait.Until(ctx, "the creation of the "+name, func(ctx context.Context) error {
				return call(ctx, http.MethodPut, first+"/connectors/"+name+"/config", config, new(any))
			}))
		}
		return err
	}
	var repeats int
	aborted, err := s.run(ctx, deploy, func(ctx context.Context) error {
		return errors.Join(
			wait.Until(ctx, "the sink's file", func(context.Context) (err error) {
				repeats, err = checkSink(sink, s.fed.Load())
				return err
			}),
			t.awaitCommits(ctx, "connect-sink", topic), awaitRunning(ctx, first, "source"), awaitRunning(ctx, second, "sink"))
	})
	return fmt.Sprintf("%d lines once in the topic, beside %d aborted ones; all in the sink, with %d repeats", s.fed.Load(), aborted, repeats), err
}

// checkSink wants every number in the file. The sink delivers at least once, so it counts the repeats.
func checkSink(file string, inputs int64) (repeats int, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	lines := strings.Fields(string(text))
	distinct, seen := slices.Compact(slices.Sorted(slices.Values(lines))), numbers{}
	for _, line := range distinct {
		if err := seen.see("", line); err != nil {
			return 0, err
		}
	}
	return len(lines) - len(distinct), seen.finish(inputs)
}

// awaitRunning waits until a worker has read from the status topic that a connector and its one task run.
func awaitRunning(ctx context.Context, worker, connector string) error {
	return wait.Until(ctx, "the status of the "+connector, func(ctx context.Context) error {
		type part struct{ State, Trace string }
		var status struct {
			Connector part
			Tasks     []part
		}
		err := call(ctx, http.MethodGet, worker+"/connectors/"+connector+"/status", nil, &status)
		if running := (part{State: "RUNNING"}); err == nil && (status.Connector != running || !slices.Equal(status.Tasks, []part{running})) {
			err = fmt.Errorf("it is %v", status)
		}
		return err
	})
}

// call makes one request of a worker's REST API.
func call(ctx context.Context, method, url string, body map[string]string, answer any) error {
	var text []byte
	if body != nil {
		// A map of strings always has an encoding.
		text, _ = json.Marshal(body)
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+url, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if text, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s: %s", response.Status, text)
	}
	return json.Unmarshal(text, answer)
}
