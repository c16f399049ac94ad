package rpc

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	pb "loglane/harness/gen/loglane/v1"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Encode appends records to a buffer as one batch in Kafka's format. The sequence and the compressor may be nil.
func Encode(buffer []byte, records []*pb.NewRecord, sequence *pb.Sequence, compressor kgo.Compressor) []byte {
	now := time.Now().UnixMilli()
	timestamp := func(r *pb.NewRecord) int64 {
		if r.TimestampMs == nil {
			return now
		}
		return *r.TimestampMs
	}
	header := kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: timestamp(records[0]), ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1),
	}
	if sequence != nil {
		header.ProducerID, header.ProducerEpoch, header.FirstSequence = sequence.ProducerId, int16(sequence.Epoch), sequence.First
	}
	const lengthAt, crcAt, recordsAt = 8, 17, 61
	start := len(buffer)
	buffer = append(buffer, make([]byte, recordsAt)...)
	for i, record := range records {
		header.MaxTimestamp = max(header.MaxTimestamp, timestamp(record))
		buffer = appendRecord(buffer, record, int32(i), timestamp(record)-header.FirstTimestamp)
	}
	if compressor != nil {
		compressed, codec := compressor.Compress(new(bytes.Buffer), buffer[start+recordsAt:])
		buffer, header.Attributes = append(buffer[:start+recordsAt], compressed...), int16(codec)
	}
	batch := buffer[start:]
	header.AppendTo(batch[:0])
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthAt-4))
	binary.BigEndian.PutUint32(batch[crcAt:], crc32.Checksum(batch[crcAt+4:], castagnoli))
	return buffer
}

func appendRecord(buffer []byte, r *pb.NewRecord, offsetDelta int32, timeDelta int64) []byte {
	// The length of a null, -1, takes one byte like that of an empty field.
	size := func(length int) int { return kbin.VarintLen(int32(length)) + length }
	length := 1 + kbin.VarlongLen(timeDelta) + kbin.VarintLen(offsetDelta) + size(len(r.Key)) + size(len(r.Value)) + kbin.VarintLen(int32(len(r.Headers)))
	for _, header := range r.Headers {
		length += size(len(header.Key)) + size(len(header.Value))
	}
	buffer = append(kbin.AppendVarint(buffer, int32(length)), 0)
	buffer = kbin.AppendVarint(kbin.AppendVarlong(buffer, timeDelta), offsetDelta)
	buffer = kbin.AppendVarintBytes(kbin.AppendVarintBytes(buffer, r.Key), r.Value)
	buffer = kbin.AppendVarint(buffer, int32(len(r.Headers)))
	for _, header := range r.Headers {
		buffer = kbin.AppendVarintBytes(kbin.AppendVarintString(buffer, header.Key), header.Value)
	}
	return buffer
}

var decompressor = kgo.DefaultDecompressor()

// Decode reads a raw consumer's batches with franz-go's own decoder, which checks their CRCs.
func Decode(some *pb.PartitionRecords) (records []*kgo.Record, err error) {
	options := kgo.ProcessFetchPartitionOpts{Offset: some.FromOffset, Topic: some.Next.Topic, Partition: some.Next.Partition}
	for _, batches := range some.Batches {
		fetched := &kmsg.FetchResponseTopicPartition{Partition: options.Partition, RecordBatches: batches}
		decoded, _ := kgo.ProcessFetchPartition(options, fetched, decompressor, nil)
		if decoded.Err != nil {
			return nil, decoded.Err
		}
		records = append(records, decoded.Records...)
	}
	return records, nil
}
