// Package report holds benchmark results, saves and merges them, judges them, and prints them as Markdown and SVG.
package report

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
)

// The columns of the table, which are also the systems of a Result.
const (
	Loglane    = "Loglane"
	Kafka      = "Kafka"
	TunedKafka = "Kafka, tuned"
)

// Report is the results of one run, or of several merged.
type Report struct {
	// Runs says when, how and on what each run was made.
	Runs    []string `json:"runs"`
	Results []Result `json:"results"`
}

// Result is one row on one system.
type Result struct {
	Row     string   `json:"row"`
	System  string   `json:"system"`
	Figures []Figure `json:"figures,omitempty"`
	Curve   []Point  `json:"curve,omitempty"`
	// Goals are in Loglane's result only.
	Goals []Goal `json:"goals,omitempty"`
	// Seconds is how long the row took.
	Seconds float64 `json:"seconds"`
	// Notes are what a reader should know beside the figures.
	Notes []string `json:"notes,omitempty"`
	// Failure is why the row has no figures.
	Failure string `json:"failure,omitempty"`
}

// Figure is one measure, with a sample from each window.
type Figure struct {
	Measure string    `json:"measure"`
	Samples []float64 `json:"samples"`
}

// Point is the latency, in milliseconds, while records are offered at a fixed rate.
type Point struct {
	Offered float64 `json:"offered"`
	Rate    Figure  `json:"rate"`
	P50     Figure  `json:"p50"`
	P99     Figure  `json:"p99"`
}

// Record adds a sample to a measure.
func (r *Result) Record(measure string, sample float64) {
	if r.figure(measure) == nil {
		r.Figures = append(r.Figures, Figure{Measure: measure})
	}
	r.figure(measure).Add(sample)
}

func (r *Result) figure(measure string) *Figure {
	for i := range r.Figures {
		if r.Figures[i].Measure == measure {
			return &r.Figures[i]
		}
	}
	return nil
}

// Add adds a sample.
func (f *Figure) Add(sample float64) { f.Samples = append(f.Samples, sample) }

// Median returns the middle sample.
func (f *Figure) Median() float64 {
	sorted := slices.Sorted(slices.Values(f.Samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// String gives the median, and the spread from the least sample to the greatest.
func (f *Figure) String() string {
	if len(f.Samples) == 1 {
		return number(f.Median())
	}
	return fmt.Sprintf("%s (%s–%s)", number(f.Median()), number(slices.Min(f.Samples)), number(slices.Max(f.Samples)))
}

// number rounds to three significant digits and separates thousands.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	if math.Abs(rounded) >= 1000 {
		for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
			text = text[:i] + "," + text[i:]
		}
	}
	return text
}

// Add puts a result in the report, in place of an earlier one of the same row and system.
func (r *Report) Add(result Result) {
	if earlier := r.result(result.Row, result.System); earlier != nil {
		*earlier = result
	} else {
		r.Results = append(r.Results, result)
	}
}

func (r *Report) result(row, system string) *Result {
	for i := range r.Results {
		if r.Results[i].Row == row && r.Results[i].System == system {
			return &r.Results[i]
		}
	}
	return nil
}

func (r *Report) figure(row, system, measure string) *Figure {
	if result := r.result(row, system); result != nil {
		return result.figure(measure)
	}
	return nil
}

// Merge adds the results saved in a file.
func (r *Report) Merge(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var saved Report
	if err := json.Unmarshal(text, &saved); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	r.Runs = append(r.Runs, saved.Runs...)
	for _, result := range saved.Results {
		r.Add(result)
	}
	return nil
}

// Save writes the report as JSON.
func (r *Report) Save(file string) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}
