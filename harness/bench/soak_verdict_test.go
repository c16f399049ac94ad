package bench

import (
	"strings"
	"testing"
	"time"
)

func TestEachBoundOfASoakCanFail(t *testing.T) {
	for broken, spoil := range map[string]func(i float64, p *period){
		"":         func(float64, *period) {},
		"replaced": func(_ float64, p *period) { p.turnovers = 9 },
		"memory":   func(i float64, p *period) { p.memoryMB += 10 * i },
		"files":    func(i float64, p *period) { p.files += i },
		"load":     func(i float64, p *period) { p.cleaning.records -= int64(5 * i) },
		"disk":     func(i float64, p *period) { p.diskShare += i / 20 },
		"p99":      func(_ float64, p *period) { p.cleaning.p99 *= 3 },
	} {
		periods := make([]period, soakPeriods)
		for i := range periods {
			work := tally{elapsed: time.Second, records: 1000, written: 2e6, p99: time.Millisecond}
			periods[i] = period{cleaning: work, control: work, memoryMB: 300, files: 20, diskShare: 1.2, turnovers: 16}
			spoil(float64(i), &periods[i])
		}
		for _, v := range judge(periods, 1000) {
			if expected := broken == "" || !strings.Contains(v.text, broken); v.holds != expected {
				t.Errorf("with %q broken, %q holds: %t", broken, v.text, v.holds)
			}
		}
	}
}
