package scenario

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	offsetsTool      = "GetOffsetShell"
	consoleTool      = "consumer.ConsoleConsumer"
	producerPerfTool = "ProducerPerformance"

	// readFromStart makes the console consumer give up well before the harness does.
	readFromStart = " --from-beginning --timeout-ms 60000"
)

func (o *operator) manageTopics() {
	const topic = " --topic TOPIC.new"
	o.tool(topicsTool, "--create --partitions 2 --replication-factor 2 --config cleanup.policy=compact"+topic, `Created topic TOPIC\.new`)
	o.tool(topicsTool, "--create"+topic, "already exists")
	o.tool(topicsTool, "--create --replication-factor 5 --topic TOPIC.wide", "InvalidReplicationFactorException")
	o.tool(topicsTool, "--alter --partitions 5"+topic)
	o.ask(topicsTool, "--describe"+topic, `PartitionCount: 5\s+ReplicationFactor: 2.*cleanup.policy=compact`,
		`Partition: 4\s+Leader: \d\s+Replicas: \d,\d\s+Isr: \d,\d`)
	o.tool(topicsTool, "--delete"+topic)
	o.ask(topicsTool, "--list --topic TOPIC.*", `^TOPIC\n$`)
}

func (o *operator) getOffsets() {
	// The newest record is not the last one.
	soon := time.Now().Add(time.Minute)
	o.do(func() error {
		return o.produce(o.ctx, &kgo.Record{Timestamp: soon}, &kgo.Record{Timestamp: soon.Add(time.Second)}, &kgo.Record{})
	})
	line := func(partition, offset int) string { return fmt.Sprintf("TOPIC:%d:%d\n", partition, offset) }
	o.tool(offsetsTool, "--topic TOPIC", "^"+line(0, recordsPerPartition+3)+line(1, recordsPerPartition)+line(2, recordsPerPartition)+"$")
	o.tool(offsetsTool, "--topic-partitions TOPIC:1-3 --time earliest", "^"+line(1, 0)+line(2, 0)+"$")
	o.tool(offsetsTool, "--topic TOPIC --partitions 0 --time max-timestamp", "^"+line(0, recordsPerPartition+1)+"$")
	o.tool(offsetsTool, fmt.Sprint("--topic TOPIC --time ", soon.UnixMilli()), "^"+line(0, recordsPerPartition)+"$")
}

// useConsole writes to a topic that the producer's own request creates, and reads it in two sittings of one group.
func (o *operator) useConsole() {
	o.do(func() error {
		tools := o.tools()
		tools.Input = "colour:red\tapple\tcrisp\ncolour:green\tlime\tsour\ncolour:blue\tplum\tsweet\n"
		_, err := tools.Run(o.ctx, "ConsoleProducer", "--topic TOPIC.fruit --compression-codec lz4 --reader-property parse.key=true --reader-property parse.headers=true")
		return err
	})
	arguments := "--topic TOPIC.fruit --group TOPIC" + readFromStart
	for _, field := range []string{"offset", "headers", "key"} {
		arguments += " --formatter-property print." + field + "=true"
	}
	o.tool(consoleTool, arguments+" --max-messages 2", "Offset:0\tcolour:red\tapple\tcrisp\nOffset:1\tcolour:green\tlime\tsour\n")
	o.tool(consoleTool, arguments+" --max-messages 1", "Offset:2\tcolour:blue\tplum\tsweet\n")
}

func (o *operator) measure() {
	const records, load = 20_000, "--topic TOPIC --num-records 20000 --record-size 100 --throughput -1"
	o.tool(producerPerfTool, load, fmt.Sprint(records, " records sent"))
	o.tool(producerPerfTool, load+" --transactional-id TOPIC --transaction-duration-ms 50", fmt.Sprint(records, " records sent"))
	const total = toolPartitions*recordsPerPartition + 2*records
	o.tool("ConsumerPerformance", fmt.Sprint("--topic TOPIC --timeout 60000 --command-property isolation.level=read_committed --num-records ", total),
		fmt.Sprintf(", %d, ", total))
	o.do(func() error {
		count, err := o.cluster.ReadCommitted(o.ctx, o.topic, func(*kgo.Record) {})
		if err == nil && count != total {
			err = fmt.Errorf("the topic has %d committed records, and should have %d", count, total)
		}
		return err
	})
}

func (o *operator) setQuotas() {
	const client, anyClient = " --entity-type clients --entity-name TOPIC", " --entity-type clients --entity-default"
	const pair = " --entity-type users --entity-name alice" + client
	o.tool(configsTool, "--alter --add-config producer_byte_rate=100000,consumer_byte_rate=200000"+client, "Completed")
	o.tool(configsTool, "--alter --add-config consumer_byte_rate=900000000"+anyClient, "Completed")
	o.tool(configsTool, "--alter --add-config producer_byte_rate=300000"+pair, "Completed")
	o.tool(configsTool, "--alter --add-config producer_byte_rate=0"+client, "InvalidRequestException")
	o.ask(configsTool, "--describe --entity-type clients", `client-id 'TOPIC' are .*producer_byte_rate=100000\.0`,
		`client-id 'TOPIC' are .*consumer_byte_rate=200000\.0`, `the default client-id are consumer_byte_rate=9\.0E8`)
	o.ask(configsTool, "--describe"+pair, `user-principal 'alice', client-id 'TOPIC' are producer_byte_rate=300000\.0`)

	// Each node counts for itself, and allows a burst of ten seconds' worth. The records go to three of them.
	const load = "--topic TOPIC --num-records 4000 --record-size 1000 --throughput -1 --print-metrics --command-property client.id=TOPIC"
	const throttle = `produce-throttle-time-max:\{client-id=TOPIC\}\s+: `
	o.tool(producerPerfTool, load, "4000 records sent", throttle+"[1-9]")

	o.tool(configsTool, "--alter --delete-config producer_byte_rate,consumer_byte_rate"+client, "Completed")
	o.tool(configsTool, "--alter --delete-config consumer_byte_rate"+anyClient, "Completed")
	o.ask(configsTool, "--describe --entity-type clients", "^$")
	o.tool(producerPerfTool, load, "4000 records sent", throttle+`0\.000`)
}
