package report

import (
	"cmp"
	"fmt"
)

// DiskShare is the measure of what the replicas write together, against the disk's own rate.
const DiskShare = "share of the disk's rate, %"

// A rate that writes diskBound percent of the disk's own meets any goal.
const diskBound = 90

// Goal bounds the median of one of Loglane's measures: by Factor itself, or by Factor times another median.
type Goal struct {
	Measure string  `json:"measure"`
	Upper   bool    `json:"upper,omitempty"`
	Factor  float64 `json:"factor"`
	// System has the other median, if there is one. Row and Of name it where they differ from the goal's own.
	System string `json:"system,omitempty"`
	Row    string `json:"row,omitempty"`
	Of     string `json:"of,omitempty"`
}

// AtLeast is a lower bound.
func AtLeast(measure string, factor float64) Goal { return Goal{Measure: measure, Factor: factor} }

// AtMost is an upper bound.
func AtMost(measure string, factor float64) Goal {
	return Goal{Measure: measure, Upper: true, Factor: factor}
}

// TimesKafka makes the bound a multiple of Kafka's figure.
func (g Goal) TimesKafka() Goal {
	g.System = Kafka
	return g
}

// TimesRow makes the bound a multiple of Loglane's figure in another row.
func (g Goal) TimesRow(row string) Goal {
	g.System, g.Row = Loglane, row
	return g
}

// TimesMeasure makes the bound a multiple of another of Loglane's figures in the same row.
func (g Goal) TimesMeasure(measure string) Goal {
	g.System, g.Of = Loglane, measure
	return g
}

func (g Goal) String() string {
	text := "≥ " + number(g.Factor)
	if g.Upper {
		text = "≤ " + number(g.Factor)
	}
	switch {
	case g.Row != "":
		return fmt.Sprintf("%s × `%s`", text, g.Row)
	case g.Of != "":
		return fmt.Sprintf("%s × “%s”", text, g.Of)
	case g.System != "":
		return text + " × " + g.System
	}
	return text
}

type verdict string

const (
	met       verdict = "met"
	metByDisk verdict = "met: at the disk's rate"
	missed    verdict = "**missed**"
	unjudged  verdict = "not judged"
)

// judge also returns the ratio to the other median, or zero if there is none.
func (r *Report) judge(result *Result, goal Goal) (verdict, float64) {
	own := result.figure(goal.Measure)
	if own == nil {
		return missed, 0
	}
	value, ratio := own.Median(), 0.0
	other := r.figure(cmp.Or(goal.Row, result.Row), goal.System, cmp.Or(goal.Of, goal.Measure))
	if other != nil {
		ratio = value / other.Median()
		value = ratio
	}
	known := goal.System == "" || other != nil
	share := result.figure(DiskShare)
	switch {
	case known && (goal.Upper && value <= goal.Factor || !goal.Upper && value >= goal.Factor):
		return met, ratio
	case !goal.Upper && share != nil && share.Median() >= diskBound:
		return metByDisk, ratio
	case known:
		return missed, ratio
	}
	return unjudged, 0
}
