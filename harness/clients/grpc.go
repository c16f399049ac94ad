package clients

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/rpc"
)

// The harness's own commands that run GRPCWorker and GRPCHost.
const (
	GRPCWorkerCommand = "grpc-worker"
	GRPCHostCommand   = "grpc-host"
)

// GRPCWorker is the gRPC API behind the line protocol. It has no settings.
func GRPCWorker(ctx context.Context, args []string) error {
	if len(args) < 3 {
		return errors.New("the harness starts this command itself")
	}
	connection, err := rpc.Dial(args[1])
	if err != nil {
		return err
	}
	out := newReports()
	defer out.flush()
	if args[0] == "produce" {
		return produceWithTickets(ctx, out, pb.NewProducerServiceClient(connection), args[2])
	}
	consumer := rpc.Consumer{Start: rpc.Member(args[3], args[2]), OnRecords: func(some *pb.PartitionRecords) error {
		for _, r := range some.Records {
			out.report(&kgo.Record{Partition: some.Next.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value}, nil)
		}
		return nil
	}}
	return consumer.Run(ctx, connection, untilEndOfInput(ctx).Done())
}

// produceWithTickets sends whatever input has gathered in one call, and repeats that until it is answered.
func produceWithTickets(ctx context.Context, out *reports, client pb.ProducerServiceClient, topic string) error {
	const mostAtOnce = 1000
	lines, input := make(chan *pb.NewRecord, 50*mostAtOnce), bufio.NewScanner(os.Stdin)
	go func() {
		defer close(lines)
		for input.Scan() {
			key, value, _ := bytes.Cut(bytes.Clone(input.Bytes()), []byte(" "))
			lines <- &pb.NewRecord{Key: key, Value: value}
		}
	}()
	first, err := rpc.Persist(ctx, client.InitProducer, &pb.InitProducerRequest{Topic: topic})
	if err != nil {
		return err
	}
	ticket := first.Ticket
	for record := range lines {
		records := []*pb.NewRecord{record}
		for range min(len(lines), mostAtOnce-1) {
			records = append(records, <-lines)
		}
		response, err := rpc.Persist(ctx, client.Produce, &pb.ProduceRequest{Topic: topic, Records: records, Ticket: ticket})
		if err != nil {
			return err
		}
		for i, at := range response.Records {
			out.report(&kgo.Record{Partition: at.Partition, Offset: at.Offset, Key: records[i].Key, Value: records[i].Value}, nil)
		}
		ticket = response.NextTicket
	}
	return input.Err()
}

// GRPCHost is the gRPC API behind the line protocol of HostCommand. Its members commit automatically, read from the
// earliest offset and keep their subscription.
func GRPCHost(ctx context.Context, args []string) error {
	if len(args) != 1 {
		return errors.New("the harness starts this command itself")
	}
	members := map[string]*grpcMember{}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		order := strings.Fields(input.Text())
		switch m := members[order[0]]; order[1] {
		case "start":
			m = &grpcMember{id: order[0], leave: make(chan struct{}), resume: make(chan struct{}, 1)}
			if err := m.start(ctx, args[0], order[2], order[3:]); err != nil {
				return err
			}
			members[m.id] = m
		case "stall":
			m.stalling.Store(true)
		case "resume":
			m.resume <- struct{}{}
		case "close":
			close(m.leave)
		default:
			return fmt.Errorf("a gRPC member cannot %s", order[1])
		}
	}
	return input.Err()
}

type grpcMember struct {
	id            string
	stalling      atomic.Bool
	leave, resume chan struct{}
}

func (m *grpcMember) start(ctx context.Context, address, subscription string, settings []string) error {
	start := rpc.Member("", strings.Split(subscription, ",")...)
	start.ClientId = m.id
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		milliseconds, _ := strconv.Atoi(value)
		switch {
		case name == "group.id":
			start.Group = value
		case name == "group.remote.assignor":
			start.GetSubscription().Assignor = value
		case name == "auto.commit.interval.ms":
			start.AutoCommitIntervalMs = uint32(milliseconds)
		case name == "max.poll.interval.ms":
			start.MaxPollIntervalMs = uint32(milliseconds)
		case setting != "group.protocol=consumer" && setting != "commit=auto" && setting != "auto.offset.reset=earliest":
			return fmt.Errorf("a gRPC member has no %s", setting)
		}
	}
	connection, err := rpc.Dial(address)
	if err != nil {
		return err
	}
	consumer := rpc.Consumer{
		Start: start, OnRecords: m.handle,
		OnStarted: func(started *pb.Started) { fmt.Println(m.id, "stream", started.NodeId) },
		OnChange: func(change rpc.Change, partitions []rpc.Partition) {
			fmt.Println(m.id, change, strings.Trim(fmt.Sprint(partitions), "[]"))
		},
	}
	go func() {
		defer connection.Close()
		if err := consumer.Run(ctx, connection, m.leave); err != nil {
			fmt.Printf("%s error %q\n", m.id, err)
		}
		fmt.Println(m.id, "closed")
	}()
	return nil
}

func (m *grpcMember) handle(some *pb.PartitionRecords) error {
	if m.stalling.Swap(false) {
		fmt.Println(m.id, "stalled")
		<-m.resume
	}
	for _, record := range some.Records {
		fmt.Printf("%s record %s/%d %d\n", m.id, some.Next.Topic, some.Next.Partition, record.Offset)
	}
	return nil
}
