package scenario

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/rpc"
)

// These requests are encoded here because no client would send them without waiting for answers.
// Their versions are the last that name a topic rather than its id.
const produceVersion, fetchVersion = 12, 12

func frame(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 0)
}

// produceRequest has one batch of so many records for each partition.
func produceRequest(acks int16, records int) func(string, []int32) []byte {
	return func(topic string, partitions []int32) []byte {
		writes := kmsg.ProduceRequestTopic{Topic: topic}
		for _, partition := range partitions {
			writes.Partitions = append(writes.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch(records)})
		}
		return frame(&kmsg.ProduceRequest{Version: produceVersion, Acks: acks, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{writes}})
	}
}

// fetchRequest asks for 50 MiB from the start of the partitions.
func fetchRequest(topic string, partitions []int32) []byte {
	reads := kmsg.FetchRequestTopic{Topic: topic}
	for _, partition := range partitions {
		read := kmsg.NewFetchRequestTopicPartition()
		read.Partition, read.PartitionMaxBytes = partition, 50<<20
		reads.Partitions = append(reads.Partitions, read)
	}
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.Topics = fetchVersion, []kmsg.FetchRequestTopic{reads}
	request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 1, 50<<20, 500
	return frame(request)
}

func batch(records int) []byte {
	return rpc.Encode(nil, slices.Repeat([]*pb.NewRecord{{Value: make([]byte, floodRecordBytes)}}, records), nil, nil)
}
