package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var smallTransactions = workload{recordBytes: 100, partitions: 12, producers: 64, inFlight: 2, noLinger: true, transactional: true}

// transactions measures producers that each commit a small transaction, wait for the answer and begin the next.
func transactions(ctx context.Context, t *trial) error {
	if _, err := t.cluster.TransactionCoordinator(ctx, "any"); err != nil {
		return err
	}
	w := smallTransactions.varied(t.Options)
	return w.measure(ctx, t, func(boundaries []reading) {
		for _, window := range between(boundaries) {
			window.units /= int64(w.inFlight)
			t.Record("transactions/s", window.rate())
			t.recordCPU(window, "µs/transaction", 1e6)
		}
	})
}

// transact sends each record of a transaction to the next partition, and counts them once they are committed.
func (l *load) transact(ctx context.Context, client *kgo.Client, index int) error {
	records := make([]*kgo.Record, l.inFlight)
	for i := range records {
		records[i] = &kgo.Record{Value: l.newValue()}
	}
	for partition := index; !l.stopping.Load(); l.acked.Add(int64(len(records))) {
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		for _, record := range records {
			partition = (partition + 1) % l.partitions
			record.Partition, record.Timestamp = int32(partition), time.Time{}
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
		if err := client.EndTransaction(ctx, kgo.TryCommit); err != nil {
			return err
		}
	}
	return nil
}

func (l *load) readBackCommitted(ctx context.Context) error {
	count, err := l.cluster.ReadCommitted(ctx, l.topic, func(*kgo.Record) {})
	if committed := l.acked.Load(); err == nil && count != committed {
		return fmt.Errorf("%d records were committed, and %d were read back", committed, count)
	}
	return err
}
