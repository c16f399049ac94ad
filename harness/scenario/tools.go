package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	"loglane/harness/history"
	"loglane/harness/wait"
)

const (
	configsTool  = "ConfigCommand"
	topicsTool   = "TopicCommand"
	reassignTool = "reassign.ReassignPartitionsCommand"

	toolPartitions, recordsPerPartition = 3, 500
)

var toolTests = []struct {
	name string
	run  func(*operator)
}{
	{"configs", (*operator).alterConfigs}, {"reassign", (*operator).reassign}, {"leader-election", (*operator).elect},
	{"delete-records", (*operator).deleteRecords}, {"log-dirs", (*operator).describeLogDirs}, {"rack", (*operator).readFromFollower},
	{"topics", (*operator).manageTopics}, {"offsets", (*operator).getOffsets}, {"console", (*operator).useConsole},
	{"transactions", (*operator).inspectTransactions}, {"perf", (*operator).measure}, {"quotas", (*operator).setQuotas},
}

// ToolNames lists what Tools can run.
func ToolNames() (names []string) {
	for _, test := range toolTests {
		names = append(names, test.name)
	}
	return names
}

// Tools runs Kafka's own tools on four nodes in four racks. A test that fails does not stop the others.
func Tools(ctx context.Context, options cluster.Options, names []string) error {
	options.Nodes, options.Racks, options.LightJVM = 4, true, true
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		var errs []error
		for _, test := range toolTests {
			if !slices.Contains(names, test.name) {
				continue
			}
			o := &operator{ctx: ctx, cluster: c, file: filepath.Join(c.Dir, "tool.json"), payload: history.Payload{ValueBytes: 100}}
			o.fillTopic()
			if test.run(o); o.err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", test.name, o.err))
			} else {
				log.Printf("ok: %s", test.name)
			}
		}
		return errors.Join(errs...)
	})
}

// operator works on one topic. After the first step that fails, the others do nothing.
type operator struct {
	ctx         context.Context
	cluster     *cluster.Cluster
	topic, file string
	payload     history.Payload
	err         error
}

func (o *operator) do(step func() error) {
	if o.err == nil {
		o.err = step()
	}
}

func (o *operator) until(what string, check func(context.Context) error) {
	o.do(func() error { return wait.Until(o.ctx, what, check) })
}

// tool runs a tool whose output must match the patterns. TOPIC and FILE stand for the operator's own.
func (o *operator) tool(class, arguments string, patterns ...string) (output string) {
	o.do(func() (err error) {
		output, err = o.tools().Run(o.ctx, class, arguments, patterns...)
		return err
	})
	return output
}

// ask runs a tool that is safe to repeat until its output matches, as the node that it asks may be a moment behind.
func (o *operator) ask(class, arguments string, patterns ...string) (output string) {
	o.until("the right answer", func(context.Context) (err error) {
		output, err = o.tools().Run(o.ctx, class, arguments, patterns...)
		return err
	})
	return output
}

func (o *operator) tools() clients.Tools {
	return clients.Tools{Bootstrap: o.cluster.Bootstrap(), Names: strings.NewReplacer("TOPIC", o.topic, "FILE", o.file)}
}

func (o *operator) save(text string) {
	o.do(func() error { return os.WriteFile(o.file, []byte(strings.ReplaceAll(text, "TOPIC", o.topic)), 0o644) })
}

func (o *operator) produce(ctx context.Context, records ...*kgo.Record) error {
	client, err := o.cluster.Client(kgo.DefaultProduceTopic(o.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordDeliveryTimeout(wait.Patience))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(ctx, records...).FirstErr()
}

// fillTopic makes a topic in which each record's id is its offset.
func (o *operator) fillTopic() {
	o.topic, o.err = o.cluster.CreateTopic(o.ctx, "tools", toolPartitions)
	var records []*kgo.Record
	for i := range toolPartitions * recordsPerPartition {
		key, value, _ := strings.Cut(string(o.payload.Append(nil, int64(i/toolPartitions))), " ")
		records = append(records, &kgo.Record{Partition: int32(i % toolPartitions), Key: []byte(key), Value: []byte(value)})
	}
	o.do(func() error { return o.produce(o.ctx, records...) })
}

func (o *operator) expectRecords(want int64) {
	o.do(func() error {
		ends, err := o.cluster.EndOffsets(o.ctx, o.topic)
		if err != nil {
			return err
		}
		var intact int64
		count, err := o.cluster.Read(o.ctx, o.topic, ends, func(r *kgo.Record) {
			if o.payload.ID(r.Key, r.Value) == r.Offset {
				intact++
			}
		})
		if err == nil && (count != want || intact != want) {
			err = fmt.Errorf("the topic has %d records, %d of them as written, and should have %d", count, intact, want)
		}
		return err
	})
}

func (o *operator) alterConfigs() {
	const entity = " --entity-type topics --entity-name TOPIC"
	o.tool(configsTool, "--alter --add-config max.message.bytes=2000,retention.ms=3600000,cleanup.policy=[compact,delete]"+entity, "Completed")
	o.until("the new limit to refuse a record", func(ctx context.Context) error {
		if err := o.produce(ctx, &kgo.Record{Key: []byte("large"), Value: make([]byte, 3000)}); !errors.Is(err, kerr.MessageTooLarge) {
			return fmt.Errorf("writing it ends with %v", err)
		}
		return nil
	})
	o.tool(configsTool, "--alter --add-config retention.ms=1,retention.millis=1"+entity, `InvalidConfigurationException: .*retention\.millis`)
	o.tool(configsTool, "--alter --delete-config max.message.bytes"+entity, "Completed")
	o.ask(configsTool, "--describe --all"+entity, " max.message.bytes=1048588 ", " retention.ms=3600000 ", " cleanup.policy=compact,delete ")
	o.tool(topicsTool, "--alter --topic TOPIC --partitions 2", "InvalidPartitionsException")
	o.ask(topicsTool, "--describe --topic TOPIC", `PartitionCount: 3\s+ReplicationFactor: 3.*retention.ms=3600000`, `Partition: 2\s+Leader: \d\s+Replicas: \d,\d,\d\s+Isr: \d,\d,\d`)
}

// plan is the JSON of kafka-reassign-partitions.
type plan struct {
	Partitions []struct {
		Partition int
		Replicas  []int32
	}
}

func planOf(replicas ...string) string {
	var partitions []string
	for partition, ids := range replicas {
		partitions = append(partitions, fmt.Sprintf(`{"topic": "TOPIC", "partition": %d, "replicas": [%s]}`, partition, ids))
	}
	return `{"version": 1, "partitions": [` + strings.Join(partitions, ",") + "]}"
}

func (o *operator) reassign() {
	o.save(`{"version": 1, "topics": [{"topic": "TOPIC"}]}`)
	output := o.tool(reassignTool, "--generate --topics-to-move-json-file FILE --broker-list 2,3,4", "Proposed partition reassignment configuration\n{")
	_, proposed, _ := strings.Cut(output, "Proposed partition reassignment configuration\n")
	proposed, _, _ = strings.Cut(proposed, "\n")
	o.execute(proposed)
	// Each partition gets another replication factor.
	o.execute(planOf("1", "4,1", "1,2,3,4"))
	o.ask(reassignTool, "--verify --reassignment-json-file FILE", `(?s)(TOPIC-\d is completed.*){3}`, `Clearing topic-level throttles on topic TOPIC\s*$`)
	o.ask(reassignTool, "--list", "No partition reassignments found")
	o.save(planOf("1,2,9"))
	o.tool(reassignTool, "--execute --reassignment-json-file FILE", "Unknown broker id 9")
	o.expectRecords(toolPartitions * recordsPerPartition)
}

func (o *operator) execute(text string) {
	var wanted plan
	o.do(func() error { return json.Unmarshal([]byte(text), &wanted) })
	o.save(text)
	o.tool(reassignTool, "--execute --reassignment-json-file FILE", "Successfully started partition reassignment")
	o.until("the reassignment to end", func(ctx context.Context) error {
		described, err := o.cluster.Partitions(ctx, o.topic)
		if err != nil {
			return err
		}
		for _, p := range wanted.Partitions {
			if now := described[p.Partition]; !slices.Equal(now.Replicas, p.Replicas) || len(now.ISR) != len(p.Replicas) {
				return fmt.Errorf("partition %d is on %v with %v in sync, not on %v", p.Partition, now.Replicas, now.ISR, p.Replicas)
			}
		}
		if moves, err := o.cluster.Moves(ctx, o.topic); err != nil || moves > 0 {
			return errors.Join(fmt.Errorf("%d are listed", moves), err)
		}
		return nil
	})
	o.do(func() error { return o.cluster.Settle(o.ctx, o.topic) })
}

// elect asks for the preferred leader while that is away, and when it is back. Loglane may hand over unasked by then.
func (o *operator) elect() {
	const class, arguments = "LeaderElectionCommand", "--election-type preferred --topic TOPIC --partition 0"
	preferred := o.replicas()[0]
	if o.err != nil {
		return
	}
	cluster.Kill(preferred)
	o.ask(class, arguments, "PreferredLeaderNotAvailableException")
	o.err = errors.Join(o.err, cluster.Start(o.ctx, preferred))
	o.ask(class, arguments, "Successfully completed leader election|Valid replica already elected")
	o.do(func() error { return o.cluster.Settle(o.ctx, o.topic) })
}

// replicas returns the nodes of partition 0, or nils after a failure.
func (o *operator) replicas() (nodes [3]*cluster.Node) {
	o.do(func() error {
		described, err := o.cluster.Partitions(o.ctx, o.topic)
		for i := 0; err == nil && i < len(nodes); i++ {
			nodes[i] = o.cluster.Node(described[0].Replicas[i])
		}
		return err
	})
	return nodes
}

func (o *operator) deleteRecords() {
	const deletion = `{"topic": "TOPIC", "partition": %d, "offset": %d}`
	o.save(fmt.Sprintf(`{"version": 1, "partitions": [`+deletion+","+deletion+","+deletion+"]}", 0, 123, 1, -1, 2, recordsPerPartition+1))
	o.ask("DeleteRecordsCommand", "--offset-json-file FILE", `TOPIC-0\s+low_watermark: 123`,
		fmt.Sprint(`TOPIC-1\s+low_watermark: `, recordsPerPartition), `TOPIC-2\s+error: .*OffsetOutOfRange`)
	o.expectRecords(2*recordsPerPartition - 123)
}

func (o *operator) describeLogDirs() {
	// Each replica holds 500 records of a little over 100 bytes.
	o.ask("LogDirsCommand", "--describe --topic-list TOPIC", `(?s)("broker":\d.*){4}`, `(?s)("partition":"TOPIC-\d","size":[56]\d{4},.*){9}`)
}

// fetchWatch notes whether a node has served records.
type fetchWatch struct {
	node   int32
	served *atomic.Bool
}

func (w fetchWatch) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	if broker.NodeID == w.node {
		w.served.Store(true)
	}
}

// readFromFollower has a consumer in a follower's rack read along, until that follower has served it.
func (o *operator) readFromFollower() {
	follower := o.replicas()[2]
	if o.err != nil {
		return
	}
	served := new(atomic.Bool)
	client, err := o.cluster.Client(kgo.Rack(follower.Rack()), kgo.WithHooks(fetchWatch{follower.ID, served}),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{o.topic: {0: kgo.NewOffset().AtStart()}}))
	if o.err = err; err != nil {
		return
	}
	defer client.Close()
	var next int64
	var flaw error
	o.until(follower.String()+" to serve its rack", func(ctx context.Context) error {
		if err := o.produce(ctx, &kgo.Record{Value: []byte("more")}); err != nil {
			return err
		}
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			if r.Offset != next || next < recordsPerPartition && o.payload.ID(r.Key, r.Value) != next {
				flaw = fmt.Errorf("offset %d was due, and %d came with the value %q", next, r.Offset, r.Value)
			}
			next++
		})
		if !served.Load() || next <= recordsPerPartition {
			return fmt.Errorf("%d records have come; from there: %t", next, served.Load())
		}
		return nil
	})
	o.do(func() error { return flaw })
}
