package history

import (
	"bytes"
	"fmt"
	"strconv"
)

// Payload makes each record's key and value from its id, so that any reader can tell whether a record is intact.
type Payload struct {
	ValueBytes int
}

const keyCount = 1009

// Append appends the record's key, a space and its value. Neither holds white space.
func (p Payload) Append(line []byte, id int64) []byte {
	line = append(strconv.AppendInt(append(line, 'k'), id%keyCount, 10), ' ')
	end := len(line) + p.ValueBytes
	line = append(strconv.AppendInt(line, id, 10), ':')
	// Random words, each twice: every codec shrinks that, so no client falls back to none, but not to nothing.
	for word := uint64(id); len(line) < end; {
		word = word*6364136223846793005 + 1442695040888963407
		start := len(line)
		line = strconv.AppendUint(line, word, 32)
		line = append(line, line[start:]...)
	}
	return line[:end]
}

// ID returns the id of the record with this key and value, or Foreign.
func (p Payload) ID(key, value []byte) int64 {
	digits, _, _ := bytes.Cut(value, []byte(":"))
	id, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil {
		return Foreign
	}
	var scratch [2048]byte
	wantKey, wantValue, _ := bytes.Cut(p.Append(scratch[:0], id), []byte(" "))
	if !bytes.Equal(key, wantKey) || !bytes.Equal(value, wantValue) {
		return Foreign
	}
	return id
}

// Parse reads a client's report of one record: PARTITION OFFSET KEY VALUE.
func (p Payload) Parse(line []byte) (Record, error) {
	fields := bytes.SplitN(line, []byte(" "), 4)
	if len(fields) == 4 {
		partition, badPartition := strconv.ParseInt(string(fields[0]), 10, 32)
		offset, badOffset := strconv.ParseInt(string(fields[1]), 10, 64)
		if badPartition == nil && badOffset == nil {
			return Record{ID: p.ID(fields[2], fields[3]), Partition: int32(partition), Offset: offset}, nil
		}
	}
	return Record{}, fmt.Errorf("the client said %q", line)
}
