// The harness starts Loglane or Apache Kafka on loopback, and tests or measures it with real clients.
// docs/testing.md and docs/performance.md describe its commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"loglane/harness/apps"
	"loglane/harness/bench"
	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/groups"
	"loglane/harness/observe"
	"loglane/harness/scenario"
)

const usage = `usage: harness COMMAND [NAME...] [FLAG...]

  cluster    start a cluster, print its bootstrap address and run until signalled
  clients    real clients produce and consume while each node in turn is killed
  groups     real consumers on both group protocols, coordinator failover, and Kafka's own tools
  crash      kill all nodes at once, restart them in turn, keep one away past the purge
  grpc       the examples and grpcurl, and records from one listener to the other
  grow       go from one node to three, to five and back to three, under load
  tools      Kafka's own tools, from kafka-topics to kafka-transactions; fetching from a follower
  apps       Kafka Streams and Connect through kills, copying in transactions, and four more clients
  security   TLS and SCRAM with three clients, and users and ACLs by Kafka's tools
  observe    traces to an OTLP receiver, metrics to Prometheus, the alerts under promtool, and JSON logs
  kubernetes the Helm chart on a real kubelet; scripts/kubernetes runs it
  suites     the test suites of librdkafka and franz-go, and every kadm call, judged against Apache Kafka
  soak       run with retention and compaction for a long time, beside a cluster that keeps everything
  restart    time the start of a full node after kill -9
  overload   flood the cluster and check its memory
  syscalls   check by counters and strace that io_uring and zero-copy fetch are in use
  bench      measure Loglane and Apache Kafka
  report     print saved benchmark results as tables, and plot them

harness COMMAND --help lists a command's names and flags.`

var commands = map[string]func(context.Context, []string) error{
	"cluster":                 runCluster,
	"clients":                 runClients,
	"groups":                  runGroups,
	"crash":                   runCrash,
	"grpc":                    runGRPC,
	"grow":                    runGrow,
	"tools":                   runTools,
	"apps":                    runApps,
	"security":                runSecurity,
	"observe":                 runObserve,
	"kubernetes":              runKubernetes,
	"suites":                  runSuites,
	"soak":                    runSoak,
	"restart":                 runRestart,
	"overload":                runOverload,
	"syscalls":                runSyscalls,
	"bench":                   runBench,
	"report":                  runReport,
	clients.WorkerCommand:     clients.FranzWorker,
	clients.FranzHostCommand:  clients.FranzHost,
	clients.GRPCWorkerCommand: clients.GRPCWorker,
	clients.GRPCHostCommand:   clients.GRPCHost,
}

func main() {
	log.SetFlags(log.Ltime)
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	// SIGPIPE is caught so that a closed output cannot skip the clean-up.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := commands[os.Args[1]](ctx, os.Args[2:])
	stop()
	if err != nil {
		log.Fatalf("FAILED: %v", err)
	}
}

// commandLine holds the flags that every command with a cluster takes.
type commandLine struct {
	*flag.FlagSet
	cluster cluster.Options
}

func newCommandLine(name string, system cluster.System) *commandLine {
	line := newLoglaneLine(name)
	line.StringVar((*string)(&line.cluster.System), "system", string(system), "loglane or kafka; for bench also both")
	return line
}

// newLoglaneLine is for a command that cannot run on Kafka.
func newLoglaneLine(name string) *commandLine {
	line := &commandLine{FlagSet: flag.NewFlagSet(name, flag.ExitOnError), cluster: cluster.Options{System: cluster.Loglane, Nodes: 3}}
	line.StringVar(&line.cluster.Binary, "binary", "target/release/loglane", "the loglane `program`")
	line.StringVar(&line.cluster.Dir, "dir", "", "the `directory` for data and logs (default ~/.cache/loglane/runs)")
	line.Func("set", "a broker setting as `name=value`; may be repeated", func(setting string) error {
		if !strings.Contains(setting, "=") {
			return errors.New("want name=value")
		}
		line.cluster.Settings = append(line.cluster.Settings, setting)
		return nil
	})
	return line
}

// parse reads flags and names in any order. With no name given, it returns all that are known.
func (line *commandLine) parse(args []string, known ...string) []string {
	line.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: harness %s [FLAG...] %s\n", line.Name(), strings.Join(known, " "))
		line.PrintDefaults()
	}
	var names []string
	for line.Parse(args); line.NArg() > 0; line.Parse(line.Args()[1:]) {
		if !slices.Contains(known, line.Arg(0)) {
			fmt.Fprintf(os.Stderr, "unknown name %q\n", line.Arg(0))
			line.Usage()
			os.Exit(2)
		}
		names = append(names, line.Arg(0))
	}
	if len(names) == 0 {
		return known
	}
	return names
}

// count defines a flag for a number above zero.
func (line *commandLine) count(value *int, name string, fallback int, usage string) {
	if *value = fallback; fallback > 0 {
		usage += fmt.Sprintf(" (default %d)", fallback)
	}
	line.Func(name, usage, func(text string) (err error) {
		if *value, err = strconv.Atoi(text); err != nil || *value < 1 {
			return errors.New("want a whole number above 0")
		}
		return nil
	})
}

func runCluster(ctx context.Context, args []string) error {
	line := newCommandLine("cluster", cluster.Loglane)
	line.count(&line.cluster.Nodes, "nodes", 3, "the `number` of nodes")
	line.parse(args)
	return cluster.Run(ctx, line.cluster, func(ctx context.Context, c *cluster.Cluster) error {
		log.Printf("pids %s, data and logs in %s", c.Pids(), c.Dir)
		fmt.Println(c.Bootstrap())
		<-ctx.Done()
		return nil
	})
}

func runClients(ctx context.Context, args []string) error {
	line := newCommandLine("clients", cluster.Loglane)
	var records int
	line.count(&records, "records", 1_000_000, "the least `number` of records for each client")
	names := line.parse(args, scenario.ClientNames...)
	return scenario.Clients(ctx, line.cluster, names, int64(records))
}

func runGroups(ctx context.Context, args []string) error {
	line := newCommandLine("groups", cluster.Loglane)
	only := line.String("only", "", "run only the cases with this `text` in their names")
	names := line.parse(args, groups.Names()...)
	return groups.Run(ctx, line.cluster, names, *only)
}

func runCrash(ctx context.Context, args []string) error {
	line := newCommandLine("crash", cluster.Loglane)
	var records, rounds int
	line.count(&records, "records", 500_000, "the least `number` of 1 KiB records in each test")
	line.count(&rounds, "rounds", 5, "the `number` of times that all nodes are killed at once")
	names := line.parse(args, scenario.CrashNames...)
	return scenario.Crash(ctx, line.cluster, names, int64(records), rounds)
}

func runGRPC(ctx context.Context, args []string) error {
	line := newLoglaneLine("grpc")
	var records int
	line.count(&records, "records", 300_000, "the least `number` of records that the examples read")
	names := line.parse(args, scenario.GRPCNames...)
	return scenario.GRPC(ctx, line.cluster, names, int64(records))
}

func runGrow(ctx context.Context, args []string) error {
	line := newLoglaneLine("grow")
	var records, rate int
	line.count(&records, "records", 100_000, "the `number` of 1 KiB records that each producer starts with")
	line.count(&rate, "rate", 1000, "the `number` of records a second that it writes from then on")
	names := line.parse(args, clients.Java, clients.Librdkafka, clients.FranzGo)
	return scenario.Grow(ctx, line.cluster, names, int64(records), rate)
}

func runTools(ctx context.Context, args []string) error {
	line := newCommandLine("tools", cluster.Loglane)
	names := line.parse(args, scenario.ToolNames()...)
	return scenario.Tools(ctx, line.cluster, names)
}

func runApps(ctx context.Context, args []string) error {
	line := newCommandLine("apps", cluster.Loglane)
	var rounds int
	line.count(&rounds, "rounds", 1, "the `number` of times that streams and connect go through all their kills")
	names := line.parse(args, apps.Names()...)
	return apps.Run(ctx, line.cluster, names, rounds)
}

func runSecurity(ctx context.Context, args []string) error {
	line := newLoglaneLine("security")
	line.parse(args)
	return scenario.Security(ctx, line.cluster)
}

func runObserve(ctx context.Context, args []string) error {
	line := newLoglaneLine("observe")
	names := line.parse(args, observe.Names...)
	return observe.Run(ctx, line.cluster, names)
}

func runSoak(ctx context.Context, args []string) error {
	line := newLoglaneLine("soak")
	var minutes, rate int
	line.count(&minutes, "minutes", 30, "the `number` of minutes")
	line.count(&rate, "rate", 6000, "the `number` of 1 KiB records a second, for each of the two clusters")
	line.parse(args)
	return bench.Soak(ctx, line.cluster, time.Duration(minutes)*time.Minute, rate)
}

func runRestart(ctx context.Context, args []string) error {
	line := newLoglaneLine("restart")
	var megabytes, rounds int
	line.count(&megabytes, "megabytes", 20_000, "the `number` of MB that each node stores")
	line.count(&rounds, "rounds", 5, "the `number` of kills")
	line.count(&line.cluster.Nodes, "nodes", 1, "the `number` of nodes")
	limit := line.Duration("limit", 2*time.Second, "the longest that a restart may take")
	line.parse(args)
	return bench.Restart(ctx, line.cluster, int64(megabytes)*1e6, rounds, *limit)
}

func runOverload(ctx context.Context, args []string) error {
	line := newCommandLine("overload", cluster.Loglane)
	var connections, seconds, budgetMiB int
	line.count(&connections, "connections", 160, "the `number` of connections to each node")
	line.count(&seconds, "seconds", 20, "the `number` of seconds that the flood lasts")
	line.count(&budgetMiB, "budget-mib", 1024, "each node's memory budget, as a `number` of MiB")
	line.parse(args)
	return scenario.Overload(ctx, line.cluster, connections, time.Duration(seconds)*time.Second, int64(budgetMiB)<<20)
}

func runSyscalls(ctx context.Context, args []string) error {
	line := newLoglaneLine("syscalls")
	line.parse(args)
	return scenario.Syscalls(ctx, line.cluster)
}
