package scenario

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
)

const transactionsTool = "TransactionsCommand"

// begin leaves a transaction open under the id TOPIC.NAME, with one record in partition 0 whose value is that name.
func (o *operator) begin(name string) (client *kgo.Client, record *kgo.Record) {
	record = &kgo.Record{Topic: o.topic, Value: []byte(name)}
	o.do(func() (err error) {
		// The client ends with the run. Only the tools may end its transaction.
		client, err = o.cluster.Client(kgo.TransactionalID(o.topic+"."+name), kgo.TransactionTimeout(15*time.Minute),
			kgo.RecordPartitioner(kgo.ManualPartitioner()))
		return err
	})
	o.do(func() error { return client.BeginTransaction() })
	o.do(func() error { return client.ProduceSync(o.ctx, record).FirstErr() })
	return client, record
}

func (o *operator) transact(name string, end kgo.TransactionEndTry) {
	client, _ := o.begin(name)
	o.do(func() error { return client.EndTransaction(o.ctx, end) })
}

// inspectTransactions looks at transactions in each state, and ends two that hold up a consumer.
func (o *operator) inspectTransactions() {
	var coordinator *cluster.Node
	o.do(func() (err error) {
		coordinator, err = o.cluster.TransactionCoordinator(o.ctx, o.topic+".open")
		return err
	})
	o.transact("first", kgo.TryCommit)
	o.transact("aborted", kgo.TryAbort)
	_, open := o.begin("open")
	_, stuck := o.begin("stuck")
	o.transact("last", kgo.TryCommit)
	follower := o.replicas()[1]
	if o.err != nil {
		return
	}

	o.ask(transactionsTool, "list", `TOPIC\.first\s+\d\s+\d+\s+CompleteCommit`, `TOPIC\.aborted\s+\d\s+\d+\s+CompleteAbort`,
		fmt.Sprintf(`TOPIC\.open\s+%d\s+%d\s+Ongoing`, coordinator.ID, open.ProducerID))
	o.tool(transactionsTool, `list --transactional-id-pattern TOPIC\.st.*`, `TransactionState\s+TOPIC\.stuck\s+\d\s+\d+\s+Ongoing\s*$`)
	o.tool(transactionsTool, "describe --transactional-id TOPIC.open",
		fmt.Sprintf(`%d\s+TOPIC\.open\s+%d\s+%d\s+Ongoing\s+900000\s+\d{13}\s+\d+\s+TOPIC-0`, coordinator.ID, open.ProducerID, open.ProducerEpoch))
	o.tool(transactionsTool, "describe --transactional-id TOPIC.unknown", "Failed to describe")
	producer := fmt.Sprintf(`(?m)^%d\s+%d\s+-?\d+\s+0\s+\d{13}\s+%d\s`, open.ProducerID, open.ProducerEpoch, open.Offset)
	const partition = " --topic TOPIC --partition 0"
	o.tool(transactionsTool, "describe-producers"+partition, producer, `(?s)(\sNone\s.*){3}`)
	o.ask(transactionsTool, fmt.Sprint("describe-producers", partition, " --broker-id ", follower.ID), producer)
	// With no time allowed, both open transactions are candidates. The tool clears them by asking their coordinators.
	o.tool(transactionsTool, fmt.Sprint("find-hanging --max-transaction-timeout 0 --broker-id ", follower.ID), `Duration\(min\)\s*$`)

	read := fmt.Sprint("--isolation-level read_committed --max-messages 2", partition, " --offset ", recordsPerPartition, " --timeout-ms ")
	o.ask(consoleTool, read+"5000", "(?m)^first$", "Processed a total of 1 messages")
	o.tool(transactionsTool, "forceTerminateTransaction --transactionalId TOPIC.open", "^$")
	o.tool(transactionsTool, fmt.Sprint("abort", partition, " --start-offset ", stuck.Offset), "^$")
	o.tool(consoleTool, read+"60000", "^first\nlast\n")

	o.readTransactionLog(o.topic+".first", `"transactionalId":"TOPIC\.first".*"transactionStatus":"CompleteCommit"`)
}

// readTransactionLog puts an id's partition of the transactions topic through Kafka's formatter.
func (o *operator) readTransactionLog(id, pattern string) {
	var ends cluster.Offsets
	o.do(func() (err error) {
		ends, err = o.cluster.EndOffsets(o.ctx, cluster.TransactionsTopic)
		return err
	})
	if o.err != nil {
		return
	}
	shard := cluster.ShardOf(id, len(ends))
	o.tool(consoleTool, fmt.Sprintf("--topic %s --partition %d --offset earliest --max-messages %d --timeout-ms 20000 --formatter %s",
		cluster.TransactionsTopic, shard, ends[int32(shard)], "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"), pattern)
}
