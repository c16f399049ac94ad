package report

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
)

// The picture's size, and the edges of the area in which the curves lie.
const (
	plotWidth, plotHeight                    = 760, 440
	plotLeft, plotRight, plotTop, plotBottom = 70, 730, 50, 385
)

// The picture has no background, so each colour is one that shows on both white and black.
const ink = "#7d8590"

var colours = map[string]string{Loglane: "#2f81f7", Kafka: "#d9730d"}

// ErrNoCurve says that there is nothing to plot.
var ErrNoCurve = errors.New("no result has the row `curve`")

// axis is logarithmic. It maps the values from low to high onto the pixels from start to end.
type axis struct{ low, high, start, end float64 }

func (a *axis) cover(value float64) { a.low, a.high = min(a.low, value/1.3), max(a.high, value*1.3) }

func (a *axis) at(value float64) float64 {
	return a.start + (a.end-a.start)*math.Log(value/a.low)/math.Log(a.high/a.low)
}

func (a *axis) ticks() (values []float64) {
	for power := math.Floor(math.Log10(a.low)); power < math.Log10(a.high); power++ {
		for _, digit := range []float64{1, 3} {
			if value := digit * math.Pow(10, power); a.low <= value && value <= a.high {
				values = append(values, value)
			}
		}
	}
	return values
}

// Plot writes latency against throughput as SVG.
func (r *Report) Plot(file string) error {
	x, y := &axis{math.Inf(1), 0, plotLeft, plotRight}, &axis{math.Inf(1), 0, plotBottom, plotTop}
	for _, result := range r.Results {
		for _, p := range result.Curve {
			x.cover(p.Rate.Median())
			y.cover(p.P50.Median())
			y.cover(p.P99.Median())
		}
	}
	if x.high == 0 {
		return ErrNoCurve
	}
	var svg strings.Builder
	add := func(format string, values ...any) { fmt.Fprintf(&svg, format+"\n", values...) }
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="%s">`,
		plotWidth, plotHeight, ink)
	add(`<title>Latency from producer to consumer against throughput</title>`)
	for _, value := range x.ticks() {
		add(`<path d="M%.1f %dV%d" stroke="%s" opacity=".3"/>`, x.at(value), plotTop, plotBottom, ink)
		add(`<text x="%.1f" y="%d" text-anchor="middle">%s</text>`, x.at(value), plotBottom+18, number(value))
	}
	for _, value := range y.ticks() {
		add(`<path d="M%d %.1fH%d" stroke="%s" opacity=".3"/>`, plotLeft, y.at(value), plotRight, ink)
		add(`<text x="%d" y="%.1f" text-anchor="end">%s</text>`, plotLeft-6, y.at(value)+4, number(value))
	}
	add(`<text x="%d" y="%d" text-anchor="middle">records delivered per second</text>`, (plotLeft+plotRight)/2, plotBottom+42)
	add(`<text transform="translate(16 %d) rotate(-90)" text-anchor="middle">producer to consumer, ms</text>`, (plotTop+plotBottom)/2)
	legend := plotLeft
	for _, result := range r.Results {
		if len(result.Curve) == 0 {
			continue
		}
		colour := colours[result.System]
		for _, line := range []struct {
			name, dashes string
			delay        func(Point) Figure
		}{{"p99", "none", func(p Point) Figure { return p.P99 }}, {"p50", "5 4", func(p Point) Figure { return p.P50 }}} {
			var path []string
			for _, p := range result.Curve {
				delay := line.delay(p)
				across, up := x.at(p.Rate.Median()), y.at(delay.Median())
				path = append(path, fmt.Sprintf("%.1f %.1f", across, up))
				add(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, across, up, colour)
			}
			add(`<path d="M%d 24h30M%s" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"/>`, legend, strings.Join(path, "L"), colour, line.dashes)
			add(`<text x="%d" y="28" fill="%s">%s, %s</text>`, legend+36, colour, result.System, line.name)
			legend += 150
		}
	}
	add(`</svg>`)
	return os.WriteFile(file, []byte(svg.String()), 0o644)
}
