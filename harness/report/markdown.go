package report

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Markdown returns the goals with their verdicts, the other measures, the latency curve, and how each row went.
func (r *Report) Markdown() string {
	systems := slices.DeleteFunc([]string{Loglane, Kafka, TunedKafka}, func(system string) bool {
		return !slices.ContainsFunc(r.Results, func(result Result) bool { return result.System == system })
	})
	goals, others := r.measureTables(systems)
	var runs string
	for _, run := range r.Runs {
		runs += "- " + run + "\n"
	}
	parts := []string{goals, others, r.curveTable(), r.courseTable(systems), runs}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}

// table is empty if it has no lines.
func table(head []string, lines [][]string) (text string) {
	if len(lines) == 0 {
		return ""
	}
	for _, cells := range slices.Concat([][]string{head, slices.Repeat([]string{"---"}, len(head))}, lines) {
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text
}

func (r *Report) measureTables(systems []string) (goals, others string) {
	var judged, rest [][]string
	counts := map[verdict]int{}
	for _, row := range r.rows() {
		line := func(measure string) []string {
			return slices.Concat([]string{"`" + row + "`", measure}, r.cells(row, measure, systems))
		}
		measures := r.measures(row)
		if own := r.result(row, Loglane); own != nil {
			for _, goal := range own.Goals {
				verdict, ratio := r.judge(own, goal)
				counts[verdict]++
				text := string(verdict)
				if goal.System == Loglane && ratio > 0 {
					text += ": " + number(ratio) + " ×"
				}
				judged = append(judged, append(line(goal.Measure), goal.String(), text))
				measures = slices.DeleteFunc(measures, func(measure string) bool { return measure == goal.Measure })
			}
		}
		for _, measure := range measures {
			rest = append(rest, line(measure))
		}
	}
	head := slices.Concat([]string{"Row", "Measure"}, systems, []string{"Loglane ÷ Kafka"})
	if goals = table(slices.Concat(head, []string{"Goal", "Verdict"}), judged); goals != "" {
		goals += fmt.Sprintf("\nGoals: %d met, %d missed, %d not judged.\n", counts[met]+counts[metByDisk], counts[missed], counts[unjudged])
	}
	return goals, table(head, rest)
}

func (r *Report) curveTable() string {
	var lines [][]string
	for _, result := range r.Results {
		for _, p := range result.Curve {
			lines = append(lines, []string{result.System, number(p.Offered), p.Rate.String(), p.P50.String(), p.P99.String()})
		}
	}
	return table([]string{"`curve`", "Offered, records/s", "Delivered", "p50, ms", "p99, ms"}, lines)
}

// courseTable gives the time that each row took, its notes and its failures.
func (r *Report) courseTable(systems []string) string {
	var lines [][]string
	head, totals := []string{"Row"}, make([]float64, len(systems))
	for _, row := range r.rows() {
		line, notes := []string{"`" + row + "`"}, []string(nil)
		for i, system := range systems {
			result := r.result(row, system)
			if result == nil {
				line = append(line, "")
				continue
			}
			line, notes = append(line, fmt.Sprintf("%.0f", result.Seconds)), append(notes, result.Notes...)
			totals[i] += result.Seconds
			if result.Failure != "" {
				notes = append(notes, fmt.Sprintf("**failed** on %s: %.300q", system, strings.ReplaceAll(result.Failure, "|", "/")))
			}
		}
		lines = append(lines, append(line, strings.Join(notes, "; ")))
	}
	all := []string{"all"}
	for i, system := range systems {
		head, all = append(head, system+", s"), append(all, (time.Duration(totals[i])*time.Second).String())
	}
	return table(append(head, "Notes"), append(lines, append(all, "")))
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
	for i, system := range systems {
		if figure := r.figure(row, system, measure); figure != nil {
			cells[i] = figure.String()
		} else if result := r.result(row, system); result != nil && result.Failure != "" {
			cells[i] = "failed"
		}
	}
	if own, other := r.figure(row, Loglane, measure), r.figure(row, Kafka, measure); own != nil && other != nil && other.Median() > 0 {
		cells[len(systems)] = number(own.Median() / other.Median())
	}
	return cells
}
