package bench

import (
	"fmt"
	"slices"

	"loglane/harness/report"
)

// period is a tenth of a soak.
type period struct {
	cleaning, control tally
	// These are the peaks of any node. diskShare is its disk use divided by the live data.
	memoryMB, files, diskMB, diskShare float64
	// These are as at the end. turnovers is all that has been written, divided by the live data.
	liveMB, turnovers float64
}

const periodHeading = `| Period | Records/s | Memory, MB | Files | Disk, MB | Live, MB | Disk ÷ live | p99, ms | Control's | Written ÷ produced | Control's |
|---|---|---|---|---|---|---|---|---|---|---|`

func (p period) String() string {
	return fmt.Sprintf("| %.0f | %.0f | %.0f | %.0f | %.0f | %.2f | %.1f | %.1f | %.2f | %.2f |", p.cleaning.rate(), p.memoryMB, p.files, p.diskMB,
		p.liveMB, p.diskShare, milliseconds(p.cleaning.p99), milliseconds(p.control.p99), p.cleaning.amplification(), p.control.amplification())
}

func (t tally) rate() float64 { return float64(t.records) / t.elapsed.Seconds() }

func (t tally) amplification() float64 {
	return float64(t.written) / float64(t.records*soakRecordBytes)
}

type verdict struct {
	holds bool
	text  string
}

// judge holds a soak to its bounds. It leaves out the first period, in which the disk fills.
func judge(periods []period, offered float64) (verdicts []verdict) {
	steady := periods[1:]
	series := func(periods []period, value func(period) float64) *report.Figure {
		var figure report.Figure
		for _, p := range periods {
			figure.Samples = append(figure.Samples, value(p))
		}
		return &figure
	}
	claim := func(holds bool, format string, args ...any) {
		verdicts = append(verdicts, verdict{holds, fmt.Sprintf(format, args...)})
	}
	flat := func(name string, allowed float64, value func(period) float64) {
		third := len(steady) / 3
		early, late := series(steady[:third], value).Median(), series(steady[len(steady)-third:], value).Median()
		claim(late <= early*(1+allowed/100), "%s grows by at most %.0f%%: %.0f in the first third, %.0f in the last", name, allowed, early, late)
	}
	turnovers := periods[len(periods)-1].turnovers
	claim(turnovers >= 10, "the data is replaced at least ten times: %.1f", turnovers)
	flat("memory", 10, func(p period) float64 { return p.memoryMB })
	flat("the number of files", 20, func(p period) float64 { return p.files })
	rates := series(steady, func(p period) float64 { return p.cleaning.rate() })
	claim(slices.Min(rates.Samples) >= 0.97*offered, "each period carries 97%% of the load: %v records/s", rates)
	disk := series(steady, func(p period) float64 { return p.diskShare })
	claim(slices.Max(disk.Samples) <= 1.5, "the disk never holds over 1.5 times the live data: %v", disk)
	delay := series(steady, func(p period) float64 { return p.cleaning.p99.Seconds() / p.control.p99.Seconds() })
	claim(delay.Median() <= 2, "p99 is within twice the control's in the median period: %v; a node writes %v bytes for each produced, and the control's %v", delay,
		series(steady, func(p period) float64 { return p.cleaning.amplification() }), series(steady, func(p period) float64 { return p.control.amplification() }))
	return verdicts
}
