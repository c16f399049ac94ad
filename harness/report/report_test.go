package report

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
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
	for _, want := range []string{
		"| `wide` | records/s | 1,230,000 | 21,000 (20,000–22,000) | 58.8 |\n| `small` | records/s | failed | 8.5 (8–9) |  |\n",
		`**failed** on Loglane: "lost records"`, "- first\n- second\n",
	} {
		if got := merged.Markdown(); !strings.Contains(got, want) {
			t.Errorf("got:\n%s\nwithout:\n%s", got, want)
		}
	}
}

func TestGoalsAreJudged(t *testing.T) {
	const measure = "records/s"
	for _, test := range []struct {
		goal      Goal
		diskShare float64
		want      string
	}{
		{AtLeast(measure, 2).TimesKafka(), 50, "| ≥ 2 × Kafka | met |\n\nGoals: 1 met, 0 missed"},
		{AtLeast(measure, 3).TimesKafka(), 89, "| ≥ 3 × Kafka | **missed** |\n\nGoals: 0 met, 1 missed"},
		{AtLeast(measure, 3).TimesKafka(), 90, "| met: at the disk's rate |\n\nGoals: 1 met"},
		{AtMost(measure, 1).TimesKafka(), 90, "| ≤ 1 × Kafka | **missed** |"},
		{AtMost(measure, 200), 0, "| ≤ 200 | met |"},
		{AtMost(measure, 199), 0, "| ≤ 199 | **missed** |"},
		{AtMost(measure, 12).TimesRow("tenth"), 0, "| ≤ 12 × `tenth` | **missed**: 20 × |"},
		{AtMost(measure, 4).TimesMeasure(DiskShare), 50, "| met: 4 × |"},
		{AtMost(measure, 12).TimesRow("not run"), 0, "| not judged |\n\nGoals: 0 met, 0 missed, 1 not judged"},
		{AtMost("lost to a failure", 1), 0, "| **missed** |"},
	} {
		own := rate("row", Loglane, 1, 200, 900)
		own.Record(DiskShare, test.diskShare)
		own.Goals = []Goal{test.goal}
		r := Report{Results: []Result{own, rate("row", Kafka, 100), rate("tenth", Loglane, 10)}}
		if got := r.Markdown(); !strings.Contains(got, test.want) {
			t.Errorf("got:\n%s\nwithout:\n%s", got, test.want)
		}
	}
}

func TestAnAxisGivesEachDecadeTheSameRoom(t *testing.T) {
	a := axis{low: 1, high: 100, start: 300, end: 100}
	if got := a.at(10); math.Abs(got-200) > 1e-9 {
		t.Errorf("10 lies at %v", got)
	}
	if got := a.ticks()[:4]; !slices.Equal(got, []float64{1, 3, 10, 30}) {
		t.Errorf("the ticks begin with %v", got)
	}
}
