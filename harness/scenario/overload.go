package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/wait"
)

// A flood goes on past its time until each replica has stored minFloodBytes, and ends early at maxFloodBytes.
const minFloodBytes, maxFloodBytes = 50e6, 6e9

// flood is a kind of connection that sends one request again and again, and never waits for an answer.
type flood struct {
	// tenths is this kind's share of the connections.
	tenths  int
	request func(topic string, partitions []int32) []byte
	// reads says whether the answers are taken from the socket at all.
	reads bool
}

const floodRecordBytes = 1000

var floods = []flood{
	{tenths: 2, request: produceRequest(-1, 900), reads: true},
	{tenths: 2, request: produceRequest(-1, 1), reads: true},
	{tenths: 1, request: produceRequest(-1, 100)},
	{tenths: 1, request: produceRequest(0, 100)},
	{tenths: 4, request: fetchRequest},
}

// Overload floods each node over so many connections, and fails if a node's memory passes the budget or the cluster
// stops storing records.
func Overload(ctx context.Context, options cluster.Options, connections int, duration time.Duration, budget int64) error {
	if options.System == cluster.Loglane {
		options = options.With(fmt.Sprint("memory.budget.bytes=", budget))
	}
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		topic, err := c.CreateTopic(ctx, "flood", partitions)
		if err != nil {
			return err
		}
		noElection, err := c.WatchElections(ctx, topic)
		if err != nil {
			return err
		}
		log.Printf("flooding for %v; node pids %s", duration, c.Pids())
		if err := floodCluster(ctx, c, topic, connections, duration); err != nil {
			return errors.Join(err, checkMemory(c, budget))
		}
		if err := errors.Join(c.Settle(ctx, topic), fill(ctx, c, topic, 1<<20)); err != nil {
			return fmt.Errorf("after the flood: %w", err)
		}
		// The floods take the processor from the nodes too, so this is worth knowing but is no fault.
		if err := noElection(); err != nil {
			log.Print(err)
		}
		return checkMemory(c, budget)
	})
}

func floodCluster(ctx context.Context, c *cluster.Cluster, topic string, connections int, duration time.Duration) error {
	described, err := c.Partitions(ctx, topic)
	if err != nil {
		return err
	}
	led := map[int32][]int32{}
	for _, p := range described {
		led[p.Replicas[0]] = append(led[p.Replicas[0]], p.Partition)
	}
	var flooding sync.WaitGroup
	defer flooding.Wait()
	floodCtx, stop := context.WithTimeout(ctx, duration+wait.Patience)
	defer stop()
	for leader, partitions := range led {
		for _, f := range floods {
			request := f.request(topic, partitions)
			// Small requests go many to a write, as they would from a faster machine.
			requests := slices.Repeat(request, 1+(64<<10)/len(request))
			for range max(1, connections*f.tenths/10) {
				flooding.Go(func() { f.run(floodCtx, c.Node(leader).Address, requests) })
			}
		}
	}
	var stored int64
	for start := time.Now(); stored < maxFloodBytes && (stored < minFloodBytes || time.Since(start) < duration); {
		if err := wait.Sleep(floodCtx, 500*time.Millisecond); err != nil {
			return fmt.Errorf("the cluster stored only %d MB of the flood: %w", stored/1e6, err)
		}
		if ends, err := c.EndOffsets(floodCtx, topic); err == nil {
			stored = ends.Sum() * floodRecordBytes
		}
	}
	log.Printf("the cluster stored %d MB", stored/1e6)
	return nil
}

// run keeps one connection full. A node may close it, so it dials again.
func (f flood) run(ctx context.Context, address string, requests []byte) {
	for wait.Sleep(ctx, 100*time.Millisecond) == nil {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			continue
		}
		// Without lingering, what is still in the socket's buffer ends with the flood.
		_ = connection.(*net.TCPConn).SetLinger(0)
		keep := context.AfterFunc(ctx, func() { connection.Close() })
		if f.reads {
			go io.Copy(io.Discard, connection)
		}
		for err == nil {
			_, err = connection.Write(requests)
		}
		keep()
		connection.Close()
	}
}

// fill produces about this many bytes in large uncompressed batches, and waits for their acknowledgement.
func fill(ctx context.Context, c *cluster.Cluster, topic string, bytes int) error {
	client, err := c.Client(kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return err
	}
	defer client.Close()
	value := make([]byte, floodRecordBytes)
	records := make([]*kgo.Record, bytes/len(value))
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: value}
	}
	stalled := time.AfterFunc(wait.Patience, client.Close)
	defer stalled.Stop()
	defer context.AfterFunc(ctx, client.Close)()
	return client.ProduceSync(ctx, records...).FirstErr()
}

func checkMemory(c *cluster.Cluster, budget int64) error {
	var errs []error
	for _, node := range c.Nodes {
		peak, err := machine.PeakMemory(node.Pid())
		log.Printf("%v: peak resident memory %d MiB of %d", node, peak>>20, budget>>20)
		if err == nil && peak > budget {
			err = fmt.Errorf("%v passed its memory budget", node)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
