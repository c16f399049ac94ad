// Package report holds benchmark results, saves and merges them, and prints them as Markdown.
package report

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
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

// Record adds a sample to a measure.
func (r *Result) Record(measure string, sample float64) {
	if r.figure(measure) == nil {
		r.Figures = append(r.Figures, Figure{Measure: measure})
	}
	figure := r.figure(measure)
	figure.Samples = append(figure.Samples, sample)
}

func (r *Result) figure(measure string) *Figure {
	for i := range r.Figures {
		if r.Figures[i].Measure == measure {
			return &r.Figures[i]
		}
	}
	return nil
}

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

// Markdown returns the table, followed by notes, failures and the runs that it comes from.
func (r *Report) Markdown() string {
	systems := slices.DeleteFunc([]string{Loglane, Kafka, TunedKafka}, func(system string) bool {
		return !slices.ContainsFunc(r.Results, func(result Result) bool { return result.System == system })
	})
	var text strings.Builder
	line := func(cells []string) { fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | ")) }
	line(slices.Concat([]string{"Row", "Measure"}, systems, []string{"Loglane ÷ Kafka"}))
	line(slices.Repeat([]string{"---"}, len(systems)+3))
	for _, row := range r.rows() {
		for _, measure := range r.measures(row) {
			line(slices.Concat([]string{row, measure}, r.cells(row, measure, systems)))
		}
	}
	text.WriteString("\n")
	for _, result := range r.Results {
		for _, note := range result.Notes {
			fmt.Fprintf(&text, "- %s, %s: %s\n", result.Row, result.System, note)
		}
		if result.Failure != "" {
			fmt.Fprintf(&text, "- %s, %s: **failed**: %q\n", result.Row, result.System, result.Failure)
		}
	}
	for _, run := range r.Runs {
		fmt.Fprintf(&text, "- %s\n", run)
	}
	return text.String()
}

func (r *Report) rows() (rows []string) {
	for _, result := range r.Results {
		rows = appendNew(rows, result.Row)
	}
	return rows
}

func (r *Report) measures(row string) (measures []string) {
	for _, result := range r.Results {
		for _, figure := range result.Figures {
			if result.Row == row {
				measures = appendNew(measures, figure.Measure)
			}
		}
	}
	return measures
}

func appendNew(items []string, item string) []string {
	if slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}

// cells returns a cell for each system, and the ratio.
func (r *Report) cells(row, measure string, systems []string) []string {
	cells := make([]string, len(systems)+1)
	medians := map[string]float64{}
	for i, system := range systems {
		if result := r.result(row, system); result == nil {
			continue
		} else if figure := result.figure(measure); figure != nil {
			cells[i], medians[system] = figure.String(), figure.Median()
		} else if result.Failure != "" {
			cells[i] = "failed"
		}
	}
	if medians[Loglane] > 0 && medians[Kafka] > 0 {
		cells[len(systems)] = number(medians[Loglane] / medians[Kafka])
	}
	return cells
}
