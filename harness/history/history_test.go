package history

import (
	"errors"
	"slices"
	"testing"
)

// healthy has ids 0, 2 and 4 in partition 0, and ids 1 and 3 in partition 1.
func healthy() *History {
	log := []Record{{0, 0, 0}, {1, 1, 0}, {2, 0, 1}, {3, 1, 1}, {4, 0, 2}}
	return &History{
		Sent: 5, Idempotent: true, Acked: slices.Clone(log), Log: log, Consumed: slices.Clone(log),
		Commits: []map[int32]int64{{}, {0: 1}, {0: 1, 1: 2}, {0: 3, 1: 2}},
	}
}

// appendToLog adds a record to partition 1, which the group reads and commits.
func appendToLog(h *History, id int64) {
	h.Log = append(h.Log, Record{id, 1, 2})
	h.Consumed = slices.Clone(h.Log)
	h.Commits = append(h.Commits, map[int32]int64{0: 3, 1: 3})
}

// swapInLog stores id 4 before id 2, and tells everyone so.
func swapInLog(h *History) {
	h.Log[2].ID, h.Log[4].ID = 4, 2
	h.Acked, h.Consumed = slices.Clone(h.Log), slices.Clone(h.Log)
}

func TestEachFaultBreaksItsRule(t *testing.T) {
	faults := map[string]struct {
		rule   error
		inject func(*History)
	}{
		"a send that fails":                 {ErrUnacknowledged, func(h *History) { h.Acked = h.Acked[1:] }},
		"a lost tail":                       {ErrLost, func(h *History) { h.Log = h.Log[:4] }},
		"a loss without idempotence":        {ErrLost, func(h *History) { h.Idempotent, h.Log = false, h.Log[:4] }},
		"a loss acknowledged with no place": {ErrLost, func(h *History) { h.Acked[4].Offset, h.Log = -1, h.Log[:4] }},
		"a wrong offset acknowledged":       {ErrMisplaced, func(h *History) { h.Acked[0].Offset = 1 }},
		"a wrong partition acknowledged":    {ErrMisplaced, func(h *History) { h.Acked[0] = Record{0, 1, -1} }},
		"a retry stored again":              {ErrDuplicated, func(h *History) { appendToLog(h, 3) }},
		"a retry that overtakes":            {ErrReordered, swapInLog},
		"damaged bytes":                     {ErrForeign, func(h *History) { appendToLog(h, Foreign) }},
		"a record from nowhere":             {ErrForeign, func(h *History) { appendToLog(h, 5) }},
		"a skipped offset":                  {ErrGap, func(h *History) { h.Log[4].Offset = 3 }},
		"a read of an uncommitted record":   {ErrDiverged, func(h *History) { h.Consumed = append(h.Consumed, Record{4, 0, 1}) }},
		"a record that the group skips":     {ErrUnconsumed, func(h *History) { h.Consumed = h.Consumed[1:] }},
		"a stale coordinator":               {ErrCommitWentBack, func(h *History) { h.Commits[2][0] = 0 }},
		"an empty coordinator":              {ErrCommitWentBack, func(h *History) { h.Commits[2] = nil }},
		"a last commit that is lost":        {ErrLastCommit, func(h *History) { h.Commits = h.Commits[:3] }},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			h := healthy()
			fault.inject(h)
			if _, err := h.Check(); !errors.Is(err, fault.rule) {
				t.Errorf("want %q, got %v", fault.rule, err)
			}
		})
	}
}

func TestWhatIsAllowedPassesAndIsCounted(t *testing.T) {
	cases := map[string]struct {
		want   Tolerated
		inject func(*History)
	}{
		"nothing":                       {Tolerated{}, func(*History) {}},
		"a retry without idempotence":   {Tolerated{Duplicates: 1}, func(h *History) { h.Idempotent = false; appendToLog(h, 3) }},
		"a reorder without idempotence": {Tolerated{Reordered: 1}, func(h *History) { h.Idempotent = false; swapInLog(h) }},
		"a redelivery":                  {Tolerated{Redelivered: 1}, func(h *History) { h.Consumed = append(h.Consumed, h.Log[0]) }},
		"an inferred acknowledgement":   {Tolerated{Unplaced: 1}, func(h *History) { h.Acked[2].Offset = -1001 }},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			h := healthy()
			c.inject(h)
			if got, err := h.Check(); err != nil || got != c.want {
				t.Errorf("want %+v, got %+v and %v", c.want, got, err)
			}
		})
	}
}
