// Package apps runs whole applications of other people's making, and judges them by what they leave in their topics.
package apps

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"loglane/harness/cluster"
)

// partitions is that of every topic here, including those that the programs create.
const partitions = 3

// test is one application's use of the cluster.
type test struct {
	*cluster.Cluster
	// name starts the names of its topics, groups and files.
	name string
	// rounds is how often it goes through its kills, if it has any.
	rounds int
}

var tests = []struct {
	name string
	run  func(*test, context.Context) (summary string, err error)
}{
	{"copy", (*test).copyTwice},
	{"kafka-python", tour(python, "with_kafka_python.py")},
	{"aiokafka", tour(python, "with_aiokafka.py")},
	{"sarama", tour(sarama, "sarama")},
	{"kafkajs", tour(kafkaJS, "main.js")},
	{"streams", (*test).countWords},
	{"connect", (*test).copyFile},
}

// Names lists what Run can run.
func Names() (names []string) {
	for _, entry := range tests {
		names = append(names, entry.name)
	}
	return names
}

// Run runs the named tests on one cluster, until one fails.
func Run(ctx context.Context, options cluster.Options, names []string, rounds int) error {
	options.LightJVM = true
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		// Some clients give up sooner than Kafka creates its internal topics.
		if _, err := c.Coordinator(ctx, "any"); err != nil {
			return err
		}
		if _, err := c.TransactionCoordinator(ctx, "any"); err != nil {
			return err
		}
		for _, entry := range tests {
			if !slices.Contains(names, entry.name) {
				continue
			}
			started := time.Now()
			summary, err := entry.run(&test{c, entry.name, rounds}, ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", entry.name, err)
			}
			log.Printf("ok %s (%.1f s): %s", entry.name, time.Since(started).Seconds(), summary)
		}
		return nil
	})
}
