package suites

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"loglane/harness/cluster"
	"loglane/harness/tools"
)

// book keeps each test's last result and its logs on each system, a file each, so that runs can overlap.
type book struct {
	dir string
	// kafka changes with Kafka's version.
	kafka string
}

type entry struct {
	Version string
	Result  result
}

func openBook(jars string) (book, error) {
	dir, err := tools.CacheDir("suites")
	return book{dir: dir, kafka: filepath.Base(filepath.Dir(jars))}, err
}

func (b book) path(system cluster.System, t test, suffix string) string {
	return filepath.Join(b.dir, string(system), t.name+suffix)
}

func (b book) version(t test) string { return b.kafka + " " + t.version }

func (b book) load(system cluster.System, t test) (e entry) {
	// An entry that cannot be read is as good as none: the test runs again.
	if text, err := os.ReadFile(b.path(system, t, ".json")); err != nil || json.Unmarshal(text, &e) != nil {
		return entry{}
	}
	return e
}

func (b book) read(system cluster.System, t test) result {
	if e := b.load(system, t); e.Version == b.version(t) {
		return e.Result
	}
	return result{}
}

func (b book) write(system cluster.System, t test, r result) error {
	text, err := json.MarshalIndent(entry{b.version(t), r}, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(b.path(system, t, ".json"), text, 0o644)
}

func (b book) createLog(system cluster.System, t test, attempt int) (*os.File, error) {
	path := b.path(system, t, fmt.Sprintf(".%d.log", attempt))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return os.Create(path)
}

// seconds is how long the test is expected to take.
func (b book) seconds(t test) float64 {
	return max(b.load(cluster.Loglane, t).Result.Seconds, b.load(cluster.Kafka, t).Result.Seconds)
}

func (b book) judge(t test) (verdict, []string) {
	return judge(t.name, b.read(cluster.Loglane, t), b.read(cluster.Kafka, t))
}

func (b book) awaitsKafka(t test) bool {
	return !b.read(cluster.Loglane, t).isPlainPass() && b.read(cluster.Kafka, t).Outcome == notRun
}

func (b book) isGood(system cluster.System, t test) bool {
	if outcome := b.read(system, t).Outcome; outcome == notRun || outcome == failed {
		return false
	}
	v, _ := b.judge(t)
	return system == cluster.Kafka || v != worse
}

// report names each test that did not simply pass, and counts each suite's verdicts.
func (b book) report(system cluster.System, tests []test) error {
	counts := map[string]map[verdict]int{}
	var bad int
	for _, t := range tests {
		r := b.read(system, t)
		v, evidence := b.judge(t)
		if system == cluster.Kafka && v != leftOut {
			v, evidence = verdict(r.Outcome), nil
		}
		switch {
		case v == leftOut || v == differs:
			fmt.Printf("%s: %s: %s\n", t.name, v, reasons(t.name))
		case v == worse:
			bad++
			fmt.Printf("%s: %s\n\t%s\n", t.name, v, strings.Join(evidence, "\n\t"))
		case v != passes || r.Attempt > 1:
			fmt.Printf("%s: %v\n", t.name, r)
		}
		if counts[suiteOf(t.name)] == nil {
			counts[suiteOf(t.name)] = map[verdict]int{}
		}
		counts[suiteOf(t.name)][v]++
	}
	fmt.Println()
	for _, suite := range slices.Sorted(maps.Keys(counts)) {
		var parts []string
		for _, v := range slices.Sorted(maps.Keys(counts[suite])) {
			parts = append(parts, fmt.Sprintf("%d %s", counts[suite][v], v))
		}
		fmt.Printf("%s on %s: %s\n", suite, system, strings.Join(parts, ", "))
	}
	fmt.Println("results and logs are in", b.dir)
	if bad > 0 {
		return fmt.Errorf("%d of %d tests do worse on Loglane than on Kafka", bad, len(tests))
	}
	return nil
}
