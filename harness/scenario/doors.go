package scenario

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"loglane/harness/clients"
	"loglane/harness/cluster"
	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/history"
	"loglane/harness/rpc"
	"loglane/harness/wait"
)

// awkwardRecords holds what a translation between two formats could lose. Their times are in no order.
func awkwardRecords() (records []*pb.NewRecord) {
	null, empty, text := []byte(nil), []byte{}, []byte("text")
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	for _, key := range [][]byte{null, empty, text, everyByte} {
		for _, value := range [][]byte{null, empty, text, bytes.Repeat(everyByte, 100)} {
			records = append(records, &pb.NewRecord{Key: key, Value: value})
		}
	}
	records = append(records, &pb.NewRecord{Value: text, Headers: []*pb.Header{
		{Key: "traceparent", Value: []byte("00-0123456789abcdef0123456789abcdef-0123456789abcdef-01")},
		{Key: "twice", Value: text}, {Key: "null"}, {Key: "twice", Value: everyByte}, {Key: "empty", Value: empty},
		{Key: "", Value: text}, {Key: "größe", Value: text}, {Key: "twice", Value: text},
	}})
	now := time.Now().UnixMilli()
	for i, record := range records {
		record.TimestampMs = &[]int64{now, now - 86_400_000, now + 60_000, 1, now - 1}[i%5]
	}
	return records
}

// crossDoors writes the same records through each listener in every codec, and reads them through each.
func crossDoors(ctx context.Context, c *cluster.Cluster) error {
	topic, err := c.CreateTopic(ctx, "doors", 1, "retention.ms=-1")
	if err != nil {
		return err
	}
	address, err := c.ProxyAddress(ctx)
	if err != nil {
		return err
	}
	connection, err := rpc.Dial(address)
	if err != nil {
		return err
	}
	defer connection.Close()
	d := &doors{cluster: c, connection: connection, topic: topic, records: awkwardRecords()}
	if err := d.write(ctx); err != nil {
		return err
	}
	for name, read := range map[string]func(context.Context) ([]*pb.Record, error){
		"Kafka": d.readKafka, "gRPC": d.readGRPC(false), "gRPC, raw": d.readGRPC(true),
	} {
		if got, err := read(ctx); err != nil {
			return fmt.Errorf("read through %s: %w", name, err)
		} else if err := d.compare(got); err != nil {
			return fmt.Errorf("read through %s: %w", name, err)
		}
	}
	log.Printf("ok: %d records are the same through each door, written by %q", len(d.records), d.writers)
	// Java frames snappy in its own way.
	t, err := useCodecs(ctx, c, clients.Java, clients.GRPC)
	if err != nil {
		return err
	}
	return compareKeyHashes(ctx, c, t.history.Log)
}

type doors struct {
	cluster    *cluster.Cluster
	connection *grpc.ClientConn
	topic      string
	records    []*pb.NewRecord
	// writers names each way in which the records have been written, and codecs holds the number of its codec.
	writers []string
	codecs  []uint8
}

func (d *doors) write(ctx context.Context) error {
	client := pb.NewProducerServiceClient(d.connection)
	producer, err := rpc.Persist(ctx, client.InitProducer, &pb.InitProducerRequest{Topic: d.topic})
	if err != nil {
		return err
	}
	_, err = rpc.Persist(ctx, client.Produce, &pb.ProduceRequest{Topic: d.topic, Records: d.records, Ticket: producer.Ticket})
	d.writers, d.codecs = append(d.writers, "Produce"), append(d.codecs, 0)
	err = errors.Join(err, d.writeBatch(ctx, "decoded batch", 0, func(sequence *pb.Sequence) *pb.Batch {
		return &pb.Batch{Records: d.records, Sequence: sequence}
	}))
	for number, name := range clients.Codecs {
		if err != nil {
			return err
		}
		codec := clients.FranzCodecs[name]
		compressor, unfit := kgo.DefaultCompressor(codec)
		err = errors.Join(unfit, d.writeKafka(ctx, "franz-go "+name, number, codec),
			d.writeBatch(ctx, "raw "+name, number, func(sequence *pb.Sequence) *pb.Batch {
				return &pb.Batch{Raw: rpc.Encode(nil, d.records, sequence, compressor)}
			}))
	}
	return err
}

func (d *doors) writeBatch(ctx context.Context, name string, codec int, build func(*pb.Sequence) *pb.Batch) error {
	d.writers, d.codecs = append(d.writers, name), append(d.codecs, uint8(codec))
	client := pb.NewProducerServiceClient(d.connection)
	producer, err := rpc.Persist(ctx, client.InitProducer, &pb.InitProducerRequest{})
	if err != nil {
		return err
	}
	batch := build(&pb.Sequence{ProducerId: producer.ProducerId})
	batch.Topic = d.topic
	return wait.Until(ctx, "the write of a "+name, func(ctx context.Context) error {
		stream, err := client.ProduceBatches(ctx)
		if err != nil {
			return err
		}
		unsent := stream.Send(&pb.ProduceBatchesRequest{Batches: []*pb.Batch{batch}})
		response, err := stream.Recv()
		if err != nil {
			return errors.Join(err, unsent)
		}
		_, err = rpc.Refusal(response)
		return err
	})
}

func (d *doors) writeKafka(ctx context.Context, name string, number int, codec kgo.CompressionCodec) error {
	d.writers, d.codecs = append(d.writers, name), append(d.codecs, uint8(number))
	// One batch, as the smallest records alone would be sent uncompressed.
	client, err := d.cluster.Client(kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
	if err != nil {
		return err
	}
	defer client.Close()
	written := kgo.AbortingFirstErrPromise(client)
	for _, r := range d.records {
		record := &kgo.Record{Topic: d.topic, Key: r.Key, Value: r.Value, Timestamp: time.UnixMilli(*r.TimestampMs)}
		for _, header := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.Key, Value: header.Value})
		}
		client.Produce(ctx, record, written.Promise())
	}
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	if err := client.Flush(ctx); err != nil {
		return err
	}
	return written.Err()
}

func fromKafka(r *kgo.Record) *pb.Record {
	record := &pb.Record{Offset: r.Offset, TimestampMs: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
	for _, header := range r.Headers {
		record.Headers = append(record.Headers, &pb.Header{Key: header.Key, Value: header.Value})
	}
	return record
}

func (d *doors) readKafka(ctx context.Context) (got []*pb.Record, err error) {
	ends, err := d.cluster.EndOffsets(ctx, d.topic)
	if err != nil {
		return nil, err
	}
	var codecs []uint8
	_, err = d.cluster.Read(ctx, d.topic, ends, func(r *kgo.Record) {
		if len(got)%len(d.records) == 0 {
			codecs = append(codecs, r.Attrs.CompressionType())
		}
		got = append(got, fromKafka(r))
	})
	if err == nil && !slices.Equal(codecs, d.codecs) {
		err = fmt.Errorf("%q were stored with the codecs %v, not %v", d.writers, codecs, d.codecs)
	}
	return got, err
}

func (d *doors) readGRPC(raw bool) func(context.Context) ([]*pb.Record, error) {
	return func(ctx context.Context) (got []*pb.Record, err error) {
		ctx, cancel := context.WithTimeout(ctx, wait.Patience)
		defer cancel()
		reading, leave := context.WithCancel(context.Background())
		defer leave()
		consumer := rpc.Consumer{Start: rpc.Member(d.cluster.Name("group"), d.topic)}
		// Some messages end in the middle of a batch.
		consumer.Start.Raw, consumer.Start.MaxPollRecords = raw, 7
		consumer.OnRecords = func(some *pb.PartitionRecords) error {
			decoded, err := rpc.Decode(some)
			// A stream that broke may start further back.
			got = append(got[:min(len(got), int(some.FromOffset))], some.Records...)
			for _, record := range decoded {
				got = append(got, fromKafka(record))
			}
			if len(got) >= len(d.writers)*len(d.records) {
				leave()
			}
			return err
		}
		err = consumer.Run(ctx, d.connection, reading.Done())
		return got, err
	}
}

func (d *doors) compare(got []*pb.Record) error {
	if want := len(d.writers) * len(d.records); len(got) != want {
		return fmt.Errorf("there are %d records, not %d", len(got), want)
	}
	for offset, record := range got {
		sent := d.records[offset%len(d.records)]
		want := &pb.Record{Offset: int64(offset), TimestampMs: *sent.TimestampMs, Key: sent.Key, Value: sent.Value, Headers: sent.Headers}
		if !proto.Equal(record, want) {
			return fmt.Errorf("%s wrote\n\t%.600s\nwhich reads back as\n\t%.600s", d.writers[offset/len(d.records)], want, record)
		}
	}
	return nil
}

// compareKeyHashes has the gRPC API write the keys that Java has written. They must go to the same partitions.
func compareKeyHashes(ctx context.Context, c *cluster.Cluster, byJava []history.Record) error {
	t, err := relay(ctx, c, clients.GRPC, clients.Java, [][]string{nil})
	if err != nil {
		return err
	}
	homes := map[int64]int32{}
	for _, record := range byJava {
		homes[record.ID] = record.Partition
	}
	for _, record := range t.history.Log {
		if home := homes[record.ID]; home != record.Partition {
			return fmt.Errorf("gRPC has written %+v, whose key Java puts in partition %d", record, home)
		}
	}
	log.Printf("ok: Java reads what gRPC writes, and both put keys in the same partitions")
	return nil
}
