package groups

import (
	"strings"
	"testing"
)

func TestLedgerFindsEachBrokenRule(t *testing.T) {
	const both = "a assigned t/0; a record t/0 1; a record t/0 2"
	for events, want := range map[string]string{
		both + "; a revoked t/0; b assigned t/0; b record t/0 2": "",
		both + "; a closed; b assigned t/0":                      "",
		both + "; b assigned t/0":                                "which a owns",
		both + "; b lost t/0; b assigned t/0":                    "which a owns",
		both + "; a lost t/0; a record t/0 2":                    "whose owner is",
		both + "; a record t/0 0":                                "from outside",
		"a assigned t/0; a record t/0 2":                         "nobody has received t/0 at 1",
		"a exploded":                                             "not an event",
	} {
		l := newLedger()
		var err error
		for line := range strings.SplitSeq(events, "; ") {
			if err == nil {
				err = l.apply(line)
			}
		}
		if err == nil {
			err = l.receivedAll("t/0", 1, 3)
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", events, err, want)
		}
	}
}
