package clients

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// WorkerCommand is the harness's own command that runs FranzWorker.
const WorkerCommand = "franz-go-worker"

// Codecs holds Kafka's names of the codecs, in the order of their numbers in a batch.
var Codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// FranzCodecs holds franz-go's codecs by those names.
var FranzCodecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// FranzCodec returns the option that makes franz-go compress with a codec.
func FranzCodec(name string) (kgo.Opt, error) {
	codec, known := FranzCodecs[name]
	if !known {
		return nil, fmt.Errorf("unknown codec %q: use one of %v", name, Codecs)
	}
	return kgo.ProducerBatchCompression(codec), nil
}

// FranzWorker is franz-go behind the line protocol. Its one setting is compression.type.
func FranzWorker(ctx context.Context, args []string) error {
	if len(args) < 3 {
		return errors.New("the harness starts this command itself")
	}
	out := newReports()
	defer out.flush()
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(args[1], ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
	}
	if args[0] == "consume" && len(args) == 4 {
		return consume(ctx, out, append(options, kgo.ConsumeTopics(args[2]), kgo.ConsumerGroup(args[3])))
	}
	for _, setting := range args[3:] {
		codec, err := FranzCodec(strings.TrimPrefix(setting, "compression.type="))
		if err != nil {
			return err
		}
		options = append(options, codec)
	}
	return produce(ctx, out, append(options, kgo.DefaultProduceTopic(args[2])))
}

func produce(ctx context.Context, out *reports, options []kgo.Opt) error {
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		key, value, _ := bytes.Cut(bytes.Clone(input.Bytes()), []byte(" "))
		client.Produce(ctx, &kgo.Record{Key: key, Value: value}, out.report)
	}
	return errors.Join(input.Err(), client.Flush(ctx))
}

func consume(ctx context.Context, out *reports, options []kgo.Opt) error {
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	polling := untilEndOfInput(ctx)
	for polling.Err() == nil {
		fetches := client.PollFetches(polling)
		fetches.EachRecord(func(record *kgo.Record) { out.report(record, nil) })
		fetches.EachError(func(_ string, _ int32, err error) {
			// franz-go tells of a lost group session, then joins again by itself.
			if _, lost := errors.AsType[*kgo.ErrGroupSession](err); lost {
				out.print("notice %q\n", err)
			} else if polling.Err() == nil {
				out.report(nil, err)
			}
		})
	}
	return nil
}

func untilEndOfInput(ctx context.Context) context.Context {
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return ctx
}

type reports struct {
	mu     sync.Mutex
	writer *bufio.Writer
}

func newReports() *reports {
	r := &reports{writer: bufio.NewWriterSize(os.Stdout, 1<<16)}
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			r.flush()
		}
	}()
	return r
}

func (r *reports) report(record *kgo.Record, err error) {
	if err != nil {
		r.print("error %q\n", err)
	} else {
		r.print("%d %d %s %s\n", record.Partition, record.Offset, record.Key, record.Value)
	}
}

func (r *reports) print(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(r.writer, format, args...)
}

func (r *reports) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writer.Flush()
}
