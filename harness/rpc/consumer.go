package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"slices"

	"google.golang.org/grpc"

	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/wait"
)

// Partition names a partition.
type Partition struct {
	Topic  string
	Number int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Number) }

type ofPartition interface {
	GetTopic() string
	GetPartition() int32
}

func partitionsOf[T ofPartition](items ...T) (partitions []Partition) {
	for _, item := range items {
		partitions = append(partitions, Partition{item.GetTopic(), item.GetPartition()})
	}
	return partitions
}

// Change is what happens to partitions that a consumer owns.
type Change string

// The changes, as a rebalance listener knows them.
const (
	Assigned Change = "assigned"
	Revoked  Change = "revoked"
	Lost     Change = "lost"
)

// Consumer is a member of a group. Its callbacks run one at a time, and any may be nil.
type Consumer struct {
	Start     *pb.Start
	OnStarted func(*pb.Started)
	OnChange  func(Change, []Partition)
	// OnRecords processes records. They are acknowledged when it returns nil.
	OnRecords func(*pb.PartitionRecords) error

	// owned holds the acknowledged position of each partition.
	owned map[Partition]*pb.Position
}

// fault is an error that a new stream would not mend.
type fault struct{ error }

// Run consumes, over as many streams as it takes, until leave is closed and the member has left.
func (c *Consumer) Run(ctx context.Context, connection *grpc.ClientConn, leave <-chan struct{}) error {
	c.owned = map[Partition]*pb.Position{}
	for {
		err := c.stream(ctx, pb.NewConsumerServiceClient(connection), leave)
		if _, final := errors.AsType[fault](err); err == nil || final || !Retriable(err) || ctx.Err() != nil {
			return err
		}
		log.Printf("%s starts a new stream: %v", c.Start.ClientId, err)
		if err := wait.Sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

func (c *Consumer) stream(ctx context.Context, client pb.ConsumerServiceClient, leave <-chan struct{}) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.Consume(ctx, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	// Why a send has failed is for Recv to say.
	send := func(request *pb.ConsumeRequest) { _ = stream.Send(request) }
	c.Start.Acknowledged = slices.Collect(maps.Values(c.owned))
	send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Start{Start: c.Start}})

	responses, ended := make(chan *pb.ConsumeResponse), make(chan error, 1)
	go func() {
		for {
			response, err := stream.Recv()
			if err != nil {
				ended <- err
				return
			}
			select {
			case responses <- response:
			case <-ctx.Done():
			}
		}
	}()
	for leaving := false; ; {
		select {
		case <-leave:
			c.drop(Revoked, slices.Collect(maps.Keys(c.owned)))
			send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Leave{Leave: &pb.Leave{}}})
			leave, leaving = nil, true
		case err := <-ended:
			if leaving && err == io.EOF {
				return nil
			}
			return err
		case response := <-responses:
			if leaving {
				continue
			}
			if answer, err := c.handle(response); err != nil {
				return fault{err}
			} else if answer != nil {
				send(answer)
			}
		}
	}
}

func (c *Consumer) handle(response *pb.ConsumeResponse) (answer *pb.ConsumeRequest, err error) {
	switch r := response.Response.(type) {
	case *pb.ConsumeResponse_Started:
		c.Start.ResumeToken = r.Started.ResumeToken
		kept := partitionsOf(r.Started.Owned...)
		c.drop(Lost, slices.DeleteFunc(slices.Collect(maps.Keys(c.owned)), func(p Partition) bool {
			return r.Started.Resumed && slices.Contains(kept, p)
		}))
		if c.OnStarted != nil {
			c.OnStarted(r.Started)
		}
	case *pb.ConsumeResponse_Assigned:
		gained := partitionsOf(r.Assigned.Positions...)
		for i, partition := range gained {
			c.owned[partition] = r.Assigned.Positions[i]
		}
		c.tell(Assigned, gained)
	case *pb.ConsumeResponse_Records:
		return c.process(r.Records)
	case *pb.ConsumeResponse_Revoke:
		c.drop(Revoked, partitionsOf(r.Revoke.Partitions...))
		return &pb.ConsumeRequest{Request: &pb.ConsumeRequest_Release{Release: &pb.Release{Partitions: r.Revoke.Partitions}}}, nil
	case *pb.ConsumeResponse_Lost:
		c.drop(Lost, slices.Collect(maps.Keys(c.owned)))
	case *pb.ConsumeResponse_Halted:
		return nil, fmt.Errorf("a partition has halted: %v", r.Halted.Fault)
	}
	return nil, nil
}

func (c *Consumer) process(records *pb.Records) (*pb.ConsumeRequest, error) {
	ack := &pb.Ack{}
	for _, some := range records.Partitions {
		partition := partitionsOf(some.Next)[0]
		if c.owned[partition] == nil {
			return nil, fmt.Errorf("records of %v, which the member does not own", partition)
		}
		if c.OnRecords != nil {
			if err := c.OnRecords(some); err != nil {
				return nil, err
			}
		}
		c.owned[partition], ack.Positions = some.Next, append(ack.Positions, some.Next)
	}
	return &pb.ConsumeRequest{Request: &pb.ConsumeRequest_Ack{Ack: ack}}, nil
}

func (c *Consumer) drop(change Change, partitions []Partition) {
	for _, partition := range partitions {
		delete(c.owned, partition)
	}
	c.tell(change, partitions)
}

func (c *Consumer) tell(change Change, partitions []Partition) {
	if c.OnChange != nil && len(partitions) > 0 {
		c.OnChange(change, partitions)
	}
}

// Member returns the Start of a group member that reads topics from their earliest records.
func Member(group string, topics ...string) *pb.Start {
	return &pb.Start{
		Group: group, ResetPolicy: pb.ResetPolicy_RESET_POLICY_EARLIEST,
		Source: &pb.Start_Subscription{Subscription: &pb.Subscription{Topics: topics}},
	}
}
