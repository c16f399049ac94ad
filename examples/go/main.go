// Prints a topic's records as a member of a group: consumer ADDRESS TOPIC GROUP
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "consumer/gen/loglane/v1"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: consumer ADDRESS TOPIC GROUP")
	}
	connection, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	start := &pb.Start{
		Source: &pb.Start_Subscription{Subscription: &pb.Subscription{Topics: os.Args[2:3]}},
		Group:  os.Args[3], ResetPolicy: pb.ResetPolicy_RESET_POLICY_EARLIEST,
	}
	for ; ; time.Sleep(500 * time.Millisecond) {
		stream, err := pb.NewConsumerServiceClient(connection).Consume(context.Background())
		if err == nil {
			err = consume(stream, start)
			if slices.Contains(stream.Trailer().Get("loglane-retriable"), "false") {
				log.Fatal(err)
			}
		}
		log.Print(err)
	}
}

// consume returns why the stream ended. When a Send fails, the next Recv has the reason.
func consume(stream pb.ConsumerService_ConsumeClient, start *pb.Start) error {
	stream.Send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Start{Start: start}})
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		switch r := response.Response.(type) {
		case *pb.ConsumeResponse_Started:
			start.ResumeToken = r.Started.ResumeToken
		case *pb.ConsumeResponse_Records:
			for _, some := range r.Records.Partitions {
				for _, record := range some.Records {
					fmt.Printf("%d %d %s %s\n", some.Next.Partition, record.Offset, record.Key, record.Value)
				}
				ack := &pb.Ack{Positions: []*pb.Position{some.Next}}
				stream.Send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Ack{Ack: ack}})
			}
		case *pb.ConsumeResponse_Revoke:
			release := &pb.Release{Partitions: r.Revoke.Partitions}
			stream.Send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Release{Release: release}})
		case *pb.ConsumeResponse_Halted:
			log.Fatal(r.Halted.Fault.Error.Message)
		}
	}
}
