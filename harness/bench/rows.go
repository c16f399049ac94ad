package bench

import (
	"cmp"
	"context"
	"slices"

	"loglane/harness/cluster"
	"loglane/harness/report"
)

// row is one line of work.
type row struct {
	// group is the name on the command line, where that covers several rows.
	group, name string
	// A row measures in one of two ways: on a cluster that it is given, or on clusters that it starts itself.
	onCluster func(context.Context, *trial) error
	alone     func(context.Context, *trial, cluster.Options) error
	goals     goals
	// settings are those of the Loglane cluster that the row is given.
	settings []string
	// fixed rows do not depend on the options that vary records.
	fixed bool
	// only names the one column that a row is for, if it is not for both systems.
	only string
	// warmShare is the part of Options.WarmUp that Kafka gets if earlier rows have warmed its cluster.
	// On a new cluster it gets this or the whole, whichever is more.
	warmShare float64
	// windowShare is a factor on Options.Window, if it is not zero.
	windowShare float64
	// stages multiplies the time after which the row has failed, if it is not zero.
	stages int
}

type goals = []report.Goal

// rate is the goal of a measure of which more is better, and cost that of the other kind, as multiples of Kafka's.
func rate(measure string, factor float64) report.Goal {
	return report.AtLeast(measure, factor).TimesKafka()
}

func cost(measure string, factor float64) report.Goal {
	return report.AtMost(measure, factor).TimesKafka()
}

const (
	recordRate = "records/s"
	recordCost = "server CPU, µs/record"
	// tenfold is the most that ten times the work may cost.
	tenfold = 12.0
	// longWindows suits rows that wait for timers: franz-go asks for metadata at most every 5 s.
	longWindows = 5.0 / 3
)

// promptCleaner lets compaction run within a row.
const promptCleaner = "log.cleaner.backoff.ms=1000"

// sharedKafkaSettings are those of the Kafka cluster that rows are given. A new group need not wait for more members.
var sharedKafkaSettings = []string{promptCleaner, "group.initial.rebalance.delay.ms=0"}

// The rows that share a Kafka cluster come first, each after those that warm most of its code.
var rows = slices.Concat([]row{
	{name: "wide", onCluster: wide.throughput, warmShare: 1, goals: goals{rate(recordRate, 10)}},
	{name: "small", onCluster: small.throughput, warmShare: 0.5, goals: goals{rate(recordRate, 2.5)}},
	{name: "standard", onCluster: standard.throughput, warmShare: 0.3, goals: goals{rate(recordRate, 2)}},
	{group: "latency", name: "latency-500", onCluster: latency(500), warmShare: 0.15, goals: goals{cost("p99, ms", 0.5)}},
	{group: "latency", name: "latency-5000", onCluster: latency(5000), warmShare: 0.15, goals: goals{cost("p99, ms", 0.1)}},
	{name: "curve", onCluster: curve, warmShare: 0.05, windowShare: 0.5, stages: 3},
	{name: "commits", onCluster: commits, fixed: true, warmShare: 0.6, goals: goals{rate("commits/s", 3)}},
	// Kafka runs a transaction's code a few hundred times a second, so its compilers get to it late.
	{name: "transactions", onCluster: transactions, warmShare: 3, goals: goals{rate("transactions/s", 2)}},
	{name: "bulk", onCluster: bulk.throughput, warmShare: 0.15, goals: goals{rate("MB/s", 1.5), cost("server CPU, s/GB", 0.5)}},
	{group: "catch-up", name: "catch-up-bulk", onCluster: catchUpBulk, warmShare: 0.1, stages: 2, goals: goals{rate("MB/s", 1)}},
	{group: "catch-up", name: "catch-up-wide", onCluster: catchUpWide, warmShare: 0.1, stages: 2, goals: goals{rate("MB/s", 1)}},
}, untuned(), []row{
	{name: "tls", alone: overTLS, goals: goals{rate(recordRate, 1)}},
	{name: "grpc", alone: throughGRPC, only: report.Loglane, goals: goals{
		report.AtLeast("raw ÷ Kafka listener", 0.9), report.AtLeast("decoded ÷ Kafka listener", 0.6),
	}},
	{name: "rebalance", alone: rebalance, fixed: true, goals: goals{cost("a member joins, ms", 0.05), cost("a member leaves, ms", 0.05)}},
	{name: "rebalance", alone: tunedRebalance, fixed: true, only: report.TunedKafka},
	{group: "rebalance", name: "rebalance-grpc", alone: grpcRebalance, fixed: true, only: report.Loglane, goals: goals{
		report.AtMost("a member joins, ms", 100), report.AtMost("a member leaves, ms", 100),
	}},
	{name: "failover", alone: failover, fixed: true, windowShare: longWindows, stages: 2, goals: goals{
		report.AtMost("leader killed, ms", 700), report.AtMost("coordinator killed, ms", 700),
	}},
	{name: "failover", alone: tunedFailover, fixed: true, windowShare: longWindows, only: report.TunedKafka},
	{group: "failover", name: "failover-offsets", alone: failoverWithOffsets, fixed: true, windowShare: 0.5, only: report.Loglane, goals: goals{
		report.AtMost("coordinator killed, a million offsets stored, ms", 700),
	}},
	{name: "scale", alone: scale, windowShare: longWindows, goals: goals{
		report.AtMost("until every topic is created, s", 10),
		report.AtMost("idle CPU of a node, % of a core", 3), report.AtMost("idle memory of a node, MB", 400),
	}},
	{name: "footprint", alone: footprint, fixed: true, goals: goals{cost("start to first acknowledgement, ms", 0.05), cost("idle memory, MB", 0.1)}},
})

// untuned returns the rows that look for cliffs between the others. None may be slower than Kafka.
func untuned() []row {
	// vary makes a row of a changed workload.
	vary := func(name string, w workload, change func(*workload), more ...report.Goal) row {
		change(&w)
		measure := recordRate
		if w.inBytes {
			measure = "MB/s"
		}
		return row{name: name, onCluster: w.throughput, goals: append(goals{rate(measure, 1)}, more...)}
	}
	codec := func(name string) row { return vary(name, standard, func(w *workload) { w.codec = name }) }
	listing := func(name string, measure func(context.Context, *trial) error, more ...report.Goal) row {
		return row{name: name, onCluster: measure, fixed: true, windowShare: 0.25, goals: append(goals{cost("a listing, ms", 1)}, more...)}
	}
	// Ten times the work is a record for each of ten times as many, so the cost of one record must stay level.
	level := func(row string) report.Goal { return report.AtMost(recordCost, tenfold/10).TimesRow(row) }
	connections := func(count int) func(*workload) { return func(w *workload) { w.producers, w.pinned = count, true } }
	// Every batch holds one record, with either number of partitions.
	partitions := func(count int) func(*workload) {
		return func(w *workload) { w.partitions, w.producers, w.keyed = count, 10, false }
	}
	plain := vary("plain-syscalls", standard, func(*workload) {})
	plain.settings = []string{"io.backend=plain"}
	compacted := vary("compacted", standard, func(w *workload) { w.compacted, w.keyed, w.keys, w.readers = true, true, 20_000, 0 })
	compacted.settings = []string{promptCleaner}
	widest := vary("partitions-10000", wide, partitions(10_000), level("partitions-1000"))
	widest.windowShare, widest.stages = 1, 2

	rows := []row{
		vary("groups-1", standard, func(*workload) {}),
		vary("groups-10", standard, func(w *workload) { w.readers = 10 }, report.AtMost(recordCost, tenfold).TimesRow("groups-1")),
		plain,
		vary("partitions-1", standard, func(w *workload) { w.partitions = 1 }),
		vary("records-10b", standard, func(w *workload) { w.recordBytes, w.inFlight = 10, 20_000 }),
		vary("records-900k", bulk, func(w *workload) { w.recordBytes, w.inFlight = 900<<10, 32 }),
		codec("gzip"), codec("snappy"), codec("lz4"), codec("zstd"),
		compacted,
		vary("follower-slow", standard, func(w *workload) { w.trouble = slow }),
		{name: "cold-reader", onCluster: coldReader, goals: goals{rate("MB/s", 1), cost("live p99, ms", 1)}},
		vary("connections-200", small, connections(200)),
		vary("connections-2000", small, connections(2000), level("connections-200")),
		{name: "kafka-perf", onCluster: kafkaPerf, fixed: true, goals: goals{rate("produced, records/s", 1), rate("consumed, records/s", 1)}},
		{name: "kafka-latency", onCluster: kafkaLatency, fixed: true, goals: goals{cost("mean, ms", 1)}},
		{name: "pipe", onCluster: pipe, goals: goals{
			cost("producing, ms", 1), report.AtMost("producing, ms", 1).TimesMeasure("producing with kcat, ms"),
			cost("consuming, ms", 1), report.AtMost("consuming, ms", 1).TimesMeasure("consuming with kcat, ms"),
		}},
		{name: "topic-tool", onCluster: topicTool, fixed: true, goals: goals{cost("creating, ms", 1), cost("describing, ms", 1)}},
		listing("list-groups-1000", listGroups(1000)),
		listing("list-groups-10000", listGroups(10_000), report.AtMost("a listing, ms", tenfold).TimesRow("list-groups-1000")),
		listing("list-topics-200", listTopics(200)),
		listing("list-topics-2000", listTopics(2000), report.AtMost("a listing, ms", tenfold).TimesRow("list-topics-200")),
		vary("partitions-1000", wide, partitions(1000)),
		widest,
		// This one is last, as Kafka's cluster is of no use after it.
		vary("follower-down", standard, func(w *workload) { w.trouble = down }),
	}
	for i := range rows {
		rows[i].group, rows[i].warmShare, rows[i].windowShare = "untuned", 0.15, cmp.Or(rows[i].windowShare, 0.5)
	}
	return rows
}

// RowNames lists the names that Options.Rows may hold.
func RowNames() (names []string) {
	for _, row := range rows {
		for _, name := range []string{row.group, row.name} {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
