package suites

import (
	"fmt"
	"slices"
	"strings"
)

type outcome string

const (
	notRun  outcome = ""
	passed  outcome = "passed"
	skipped outcome = "skipped"
	failed  outcome = "failed"
)

// result is what one test did on one system.
type result struct {
	Outcome outcome
	// Detail says why the test failed or was skipped.
	Detail string
	// Answer holds lines that must be the same on both systems: what a call returned, or the subtests skipped.
	Answer  []string
	Attempt int
	Seconds float64
}

func failure(format string, args ...any) result {
	return result{Outcome: failed, Detail: fmt.Sprintf(format, args...)}
}

func (r result) String() string {
	text := fmt.Sprintf("%s in %.0f s", r.Outcome, r.Seconds)
	if r.Attempt > 1 {
		text += fmt.Sprintf(" at attempt %d", r.Attempt)
	}
	if r.Detail != "" {
		text += fmt.Sprintf(": %.400q", r.Detail)
	}
	return text
}

// isPlainPass reports whether the result is good whatever Kafka's is.
func (r result) isPlainPass() bool { return r.Outcome == passed && len(r.Answer) == 0 }

// verdict is what Loglane's result means beside Kafka's.
type verdict string

const (
	passes       verdict = "passed"
	differs      verdict = "passed with listed differences"
	bothSkip     verdict = "skipped on both"
	failsOnKafka verdict = "failed on both"
	leftOut      verdict = "left out"
	worse        verdict = "WORSE THAN KAFKA"
)

// judge returns the verdict on a test and, if that is `worse`, the evidence.
func judge(name string, ours, kafka result) (verdict, []string) {
	switch {
	case isLeftOut(name):
		return leftOut, nil
	case ours.isPlainPass():
		return passes, nil
	case ours.Outcome == skipped && kafka.Outcome == skipped:
		return bothSkip, nil
	case ours.Outcome == failed && kafka.Outcome == failed:
		return failsOnKafka, nil
	case ours.Outcome != passed || kafka.Outcome != passed:
		return worse, []string{fmt.Sprint("Loglane ", ours), fmt.Sprint("Kafka   ", kafka)}
	}
	mine, theirs := steady(ours.Answer), steady(kafka.Answer)
	lines := slices.Concat(onlyIn("Loglane ", mine, theirs), onlyIn("Kafka   ", theirs, mine))
	if len(lines) == 0 {
		return passes, nil
	}
	if lines = slices.DeleteFunc(lines, func(line string) bool { return isExcused(name, line) }); len(lines) == 0 {
		return differs, nil
	}
	return worse, lines
}

func onlyIn(label string, these, those []string) (lines []string) {
	for _, line := range these {
		if !slices.Contains(those, line) {
			lines = append(lines, label+line)
		}
	}
	return lines
}

func suiteOf(name string) string {
	suite, _, _ := strings.Cut(name, "/")
	return suite
}
