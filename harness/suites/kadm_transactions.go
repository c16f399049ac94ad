package suites

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var transactionCalls = calls{
	"FindTxnCoordinators": func(f *fixture) {
		f.must(f.cluster.TransactionCoordinator(f.ctx, f.id))
		f.see(map[string]any{"Coordinator": f.FindTxnCoordinators(f.ctx, f.id)[f.id]}, nil)
	},
	"ListCommittedOffsets": func(f *fixture) {
		f.begin()
		f.see(f.ListCommittedOffsets(f.ctx, f.topic, f.missing))
	},
	"DescribeProducers": func(f *fixture) {
		f.begin()
		f.see(f.DescribeProducers(f.ctx, kadm.TopicsSet{f.topic: {0: {}, 1: {}}}))
	},
	"DescribeTransactions": func(f *fixture) {
		f.begin()
		f.see(f.DescribeTransactions(f.ctx, f.id, f.missing))
	},
	"ListTransactions": func(f *fixture) {
		producer, _ := f.begin()
		for _, states := range [][]string{nil, {"Ongoing"}, {"CompleteCommit"}, {"Unheard"}} {
			f.see(f.ListTransactions(f.ctx, []int64{producer}, states))
		}
	},
	"ListTransactionsByTxPattern": func(f *fixture) {
		f.begin()
		for _, pattern := range []string{f.prefix + ".*", f.prefix, "("} {
			f.see(f.ListTransactionsByTxPattern(f.ctx, nil, nil, pattern))
		}
	},
	"WriteTxnMarkers": func(f *fixture) {
		producer, epoch := f.begin()
		abort := kadm.TxnMarkers{ProducerID: producer, ProducerEpoch: epoch + 1, Topics: kadm.TopicsSet{f.topic: {0: {}}}}
		f.see(f.WriteTxnMarkers(f.ctx, abort))
		f.see(f.ListCommittedOffsets(f.ctx, f.topic))
	},
}

// begin makes the topic, and leaves a transaction of one record open in its first partition.
func (f *fixture) begin() (producer int64, epoch int16) {
	f.makeTopic()
	f.must(f.cluster.TransactionCoordinator(f.ctx, f.id))
	client := f.newClient(kgo.TransactionalID(f.id), kgo.TransactionTimeout(10*time.Minute))
	f.must(nil, client.BeginTransaction())
	f.produce(client, 1000)
	producer, epoch, err := client.ProducerID(f.ctx)
	f.must(nil, err)
	f.aliases = append(f.aliases, fmt.Sprintf("Producers[%d]", producer), "Producers[id]", fmt.Sprintf("#1[%d]", producer), "#1[id]")
	return producer, epoch
}
