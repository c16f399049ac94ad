package apps

import (
	"strings"
	"testing"
)

// judge gives a checker records as KEY=VALUE, and returns its first complaint.
func judge(check checker, records string, inputs int64) string {
	for record := range strings.FieldsSeq(records) {
		key, value, _ := strings.Cut(record, "=")
		if err := check.see(key, value); err != nil {
			return err.Error()
		}
	}
	if err := check.finish(inputs); err != nil {
		return err.Error()
	}
	return "sound"
}

func TestNumbersMustBeThereOnce(t *testing.T) {
	for records, want := range map[string]string{
		"=2 =0 =1":          "sound",
		"=0 =1 =1 =2":       "1 is there twice",
		"=0 =2":             "1 is missing",
		"=0 =1 =3":          "2 is missing",
		"=0 =1 =2 =3":       "only 3 were sent",
		"=0 =aborted =1 =2": "not a number",
	} {
		if got := judge(numbers{}, records, 3); !strings.Contains(got, want) {
			t.Errorf("%s: %s, want %s", records, got, want)
		}
	}
}

func TestCountsMustBeExact(t *testing.T) {
	// The first two inputs are word-0 and word-2.
	for records, want := range map[string]string{
		"word-2=1 word-0=1":          "sound",
		"word-0=1 word-0=1 word-2=1": "goes from 1 to 1",
		"word-0=2 word-2=1":          "goes from 0 to 2",
		"word-0=1 word-0=2 word-2=1": "should be",
		"word-0=1":                   "should be",
		"word-0=1 word-1=1":          "should be",
	} {
		if got := judge(counts{}, records, 2); !strings.Contains(got, want) {
			t.Errorf("%s: %s, want %s", records, got, want)
		}
	}
}
