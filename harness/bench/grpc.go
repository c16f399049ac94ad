package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/report"
	"loglane/harness/rpc"
	"loglane/harness/wait"
)

// door is a listener and a form of records.
type door int

const (
	kafkaDoor door = iota
	rawDoor
	decodedDoor
)

func (d door) String() string { return [...]string{"Kafka listener", "raw", "decoded"}[d] }

// requestsInFlight is what an idempotent Kafka producer keeps under way to each node.
const requestsInFlight = 5

// roomy gives HTTP/2 the windows and buffers that a TCP socket finds by itself.
var roomy = []grpc.DialOption{
	grpc.WithStaticStreamWindowSize(16 << 20), grpc.WithStaticConnWindowSize(16 << 20),
	grpc.WithReadBufferSize(256 << 10), grpc.WithWriteBufferSize(256 << 10),
}

// throughGRPC runs the standard workload through each door, on a new cluster each time.
func throughGRPC(ctx context.Context, t *trial, options cluster.Options) error {
	var baseline float64
	for _, door := range []door{kafkaDoor, rawDoor, decodedDoor} {
		w := standard.varied(t.Options)
		w.door = door
		var rates report.Figure
		err := cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
			t.cluster = c
			return w.measure(ctx, t, func(boundaries []reading) {
				for _, window := range between(boundaries) {
					rates.Add(window.rate())
					t.Record(fmt.Sprint("records/s, ", door), window.rate())
					t.recordCPU(window, fmt.Sprint("µs/record, ", door), 1e6)
				}
			})
		})
		if err != nil {
			return fmt.Errorf("%v: %w", door, err)
		}
		if door == kafkaDoor {
			baseline = rates.Median()
		} else {
			t.Record(fmt.Sprintf("%v ÷ %v", door, kafkaDoor), rates.Median()/baseline)
		}
	}
	return nil
}

// startConsumer runs a consumer on a connection of its own, until the returned function has made it leave.
func startConsumer(ctx context.Context, c *cluster.Cluster, node *cluster.Node, consumer *rpc.Consumer) (func(), error) {
	connection, err := rpc.Dial(node.GRPC, roomy...)
	if err != nil {
		return nil, err
	}
	leave, left := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(left)
		defer connection.Close()
		if err := consumer.Run(ctx, connection, leave); err != nil && ctx.Err() == nil {
			c.Fail(fmt.Errorf("consume: %w", err))
		}
	}()
	return func() {
		close(leave)
		<-left
	}, nil
}

func (l *load) startGRPCReader(ctx context.Context) error {
	var changes atomic.Int64
	consumer := &rpc.Consumer{
		Start:    rpc.Member(l.cluster.Name("group"), l.topic),
		OnChange: func(rpc.Change, []rpc.Partition) { changes.Add(1) },
		OnRecords: func(some *pb.PartitionRecords) error {
			decoded, err := rpc.Decode(some)
			l.consumed.Add(int64(len(decoded) + len(some.Records)))
			return err
		},
	}
	// As much as franz-go fetches at once from 12 partitions.
	consumer.Start.Raw, consumer.Start.WindowBytes = l.door == rawDoor, 12<<20
	leave, err := startConsumer(ctx, l.cluster, l.cluster.Nodes[0], consumer)
	if err != nil {
		return err
	}
	l.closers = append(l.closers, leave)
	return wait.Count(ctx, "assignments", changes.Load, 1)
}

// startGRPCProducer sends as franz-go does: to each leader, a few requests at a time with a batch for each partition.
func (l *load) startGRPCProducer(ctx context.Context, _ int) error {
	partitions, err := l.cluster.Partitions(ctx, l.topic)
	if err != nil {
		return err
	}
	led := map[int32][]int32{}
	for _, p := range partitions {
		led[p.Leader] = append(led[p.Leader], p.Partition)
	}
	for leader, partitions := range led {
		connection, err := rpc.Dial(l.cluster.Node(leader).GRPC, roomy...)
		if err != nil {
			return err
		}
		l.producing.Go(func() {
			defer connection.Close()
			if err := l.produceBatches(ctx, pb.NewProducerServiceClient(connection), partitions); err != nil && ctx.Err() == nil {
				l.cluster.Fail(fmt.Errorf("produce: %w", err))
			}
		})
	}
	return nil
}

func (l *load) produceBatches(ctx context.Context, client pb.ProducerServiceClient, partitions []int32) error {
	producer, err := rpc.Persist(ctx, client.InitProducer, &pb.InitProducerRequest{})
	if err != nil {
		return err
	}
	compressor, err := kgo.DefaultCompressor(clients.FranzCodecs[l.codec])
	if err != nil {
		return err
	}
	stream, err := client.ProduceBatches(ctx)
	if err != nil {
		return err
	}
	records := make([]*pb.NewRecord, l.batchRecords())
	for i := range records {
		records[i] = &pb.NewRecord{Value: l.newValue()}
	}
	sequence, request := &pb.Sequence{ProducerId: producer.ProducerId}, &pb.ProduceBatchesRequest{}
	for _, partition := range partitions {
		batch := &pb.Batch{Topic: l.topic, Partition: partition}
		if l.door == decodedDoor {
			batch.Records, batch.Sequence = records, sequence
		}
		request.Batches = append(request.Batches, batch)
	}
	send := func(number int) error {
		sequence.First = int32(number * len(records))
		for _, batch := range request.Batches {
			if l.door == rawDoor {
				batch.Raw = rpc.Encode(batch.Raw[:0], records, sequence, compressor)
			}
		}
		// At EOF, it is Recv that has the reason.
		if err := stream.Send(request); !errors.Is(err, io.EOF) {
			return err
		}
		return nil
	}
	return l.pipeline(ctx, send, stream.Recv, int64(len(records)*len(partitions)))
}

// pipeline keeps numbered requests under way. After a refusal it hears the others out, and sends them all again.
func (l *load) pipeline(ctx context.Context, send func(int) error, receive func() (*pb.ProduceBatchesResponse, error), records int64) error {
	// The requests below acked are written, and those from begun on have never been sent.
	var acked, answered, sent, begun int
	for acked < begun || !l.stopping.Load() {
		refused := answered > acked
		switch {
		case !refused && sent-acked < requestsInFlight && (sent < begun || !l.stopping.Load()):
			if err := send(sent); err != nil {
				return err
			}
			sent++
			begun = max(begun, sent)
		case answered < sent:
			response, err := receive()
			if err != nil {
				return err
			}
			answered++
			if refused {
				continue
			}
			if retriable, err := rpc.Refusal(response); err == nil {
				acked++
				l.acked.Add(records)
			} else if !retriable {
				return err
			}
		case refused:
			answered, sent = acked, acked
			if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
				return err
			}
		}
	}
	return nil
}
