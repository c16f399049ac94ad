package history

import (
	"slices"
	"testing"
)

func TestAnyChangedByteMakesARecordForeign(t *testing.T) {
	payload := Payload{ValueBytes: 100}
	const place = "3 77 "
	line := payload.Append([]byte(place), 123456)
	if got, err := payload.Parse(line); err != nil || got != (Record{123456, 3, 77}) {
		t.Fatalf("intact: got %+v and %v", got, err)
	}
	for i := len(place); i < len(line); i++ {
		damaged := slices.Clone(line)
		damaged[i] ^= 1
		if got, err := payload.Parse(damaged); err == nil && got.ID != Foreign {
			t.Errorf("%q passes as id %d", damaged, got.ID)
		}
	}
}

func TestAClientsErrorIsNotARecord(t *testing.T) {
	if got, err := (Payload{ValueBytes: 100}).Parse([]byte("error the send timed out")); err == nil {
		t.Errorf("got %+v", got)
	}
}
