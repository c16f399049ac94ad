package bench

import (
	"fmt"
	"log"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/machine"
	"loglane/harness/report"
)

// Kafka is warm when its nodes' compiler threads together have used under quietShare of a core for quietSpan, and
// for as long as the steps that count have taken.
const (
	quietSpan  = 10 * time.Second
	quietShare = 0.03
)

// warmUp watches Kafka's compilers.
type warmUp struct {
	trial    *trial
	start    time.Time
	readings []compilerReading
	over     bool
}

type compilerReading struct {
	at    time.Time
	spent time.Duration
}

func (t *trial) newWarmUp() *warmUp {
	return &warmUp{trial: t, start: time.Now(), over: t.cluster.System != cluster.Kafka || t.WarmUp == 0}
}

// untilWarm repeats a step of the row's own load until Kafka is warm, and returns the results of the last few.
func untilWarm[T any](w *warmUp, count int, step func() (T, error)) ([]T, error) {
	var results []T
	for w.readings = nil; ; {
		if err := w.look(count); err != nil {
			return nil, err
		}
		if w.over && len(results) >= count {
			return results[len(results)-count:], nil
		}
		result, err := step()
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
}

// look decides, between two steps, whether the last count of them ran on a warm Kafka.
func (w *warmUp) look(count int) error {
	if w.over {
		return nil
	}
	now := compilerReading{at: time.Now()}
	for _, node := range w.trial.cluster.Running() {
		spent, err := machine.CompilerTime(node.Pid())
		if err != nil {
			return err
		}
		now.spent += spent
	}
	w.readings = append(w.readings, now)
	for len(w.readings) > 1+max(1, count) && now.at.Sub(w.readings[1].at) >= quietSpan {
		w.readings = w.readings[1:]
	}
	if len(w.readings) <= max(1, count) {
		return nil
	}
	span := now.at.Sub(w.readings[0].at)
	share := (now.spent - w.readings[0].spent).Seconds() / span.Seconds()
	warmed := w.readings[len(w.readings)-1-count].at.Sub(w.start)
	if span >= quietSpan && share < quietShare {
		w.over = true
		log.Printf("  warm after %.0f s: the compilers use %.1f%% of a core", warmed.Seconds(), 100*share)
	} else if warmed >= w.trial.longestWarmUp {
		w.over = true
		note := fmt.Sprintf("warm-up cut short after %.0f s, with the compilers at %.1f%% of a core", warmed.Seconds(), 100*share)
		log.Print("  ", note)
		w.trial.Notes = append(w.trial.Notes, note)
	}
	return nil
}

// sample repeats a step until Kafka is warm, and records what the last few have recorded: one for each window.
func (t *trial) sample(step func(*report.Result) error) error {
	results, err := untilWarm(t.newWarmUp(), t.Windows, func() (result report.Result, err error) {
		err = step(&result)
		return result, err
	})
	for _, result := range results {
		for _, figure := range result.Figures {
			t.Record(figure.Measure, figure.Median())
		}
	}
	return err
}
