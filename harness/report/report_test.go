package report

import (
	"path/filepath"
	"testing"
)

func rate(row, system string, samples ...float64) Result {
	return Result{Row: row, System: system, Figures: []Figure{{"records/s", samples}}}
}

func TestSeparateRunsMergeAndTheLaterResultWins(t *testing.T) {
	runs := []Report{
		{Runs: []string{"first"}, Results: []Result{
			rate("wide", Kafka, 22_000, 19_960, 21_012), rate("wide", Loglane, 1), rate("small", Kafka, 8, 9),
		}},
		{Runs: []string{"second"}, Results: []Result{
			rate("wide", Loglane, 1_234_567), {Row: "small", System: Loglane, Failure: "lost records"},
		}},
	}
	var merged Report
	for _, run := range runs {
		file := filepath.Join(t.TempDir(), "run.json")
		if err := run.Save(file); err != nil {
			t.Fatal(err)
		}
		if err := merged.Merge(file); err != nil {
			t.Fatal(err)
		}
	}
	const want = `| Row | Measure | Loglane | Kafka | Loglane ÷ Kafka |
| --- | --- | --- | --- | --- |
| wide | records/s | 1,230,000 | 21,000 (20,000–22,000) | 58.8 |
| small | records/s | failed | 8.5 (8–9) |  |

- small, Loglane: **failed**: "lost records"
- first
- second
`
	if got := merged.Markdown(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
