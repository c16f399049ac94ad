package suites

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"

	"loglane/harness/cluster"
)

// splitFiles, by number, are run one subtest at a time. Whole, they would take minutes and end at the first failure.
var splitFiles = map[string]string{
	"0045": "0045-subscribe_update.c",
	"0081": "0081-admin.c",
	"0113": "0113-cooperative_rebalance.cpp",
}

// fixedPatterns are what some tests subscribe to, so that they must not meet the topics of another run of themselves.
var fixedPatterns = map[string]*struct {
	sync.Mutex
	text string
}{
	"0033_regex_subscribe":        {text: "regex_subscribe_"},
	"0045_resubscribe_with_regex": {text: "topic_regex"},
}

var scenarioSettings = map[string]string{"noautocreate": noAutoCreate}

// rdkafkaRun is one run of librdkafka's test-runner, which picks tests by their number and scenario.
type rdkafkaRun struct {
	name, scenario string
	// subtest is the one function to run, or empty for all.
	subtest string
}

func librdkafkaTests(ctx context.Context, suite, protocol, jars string) (tests []test, err error) {
	built, version, err := buildLibrdkafka(ctx, jars)
	if err != nil {
		return nil, err
	}
	runs, err := rdkafkaRuns(filepath.Join(built, "tests"))
	if err != nil {
		return nil, err
	}
	for _, run := range runs {
		tests = append(tests, test{
			name:    filepath.Join(suite, run.name, run.subtest),
			version: version,
			setting: scenarioSettings[run.scenario],
			run: func(ctx context.Context, c *cluster.Cluster, output *os.File) result {
				return run.start(ctx, c, built, jars, protocol, output)
			},
		})
	}
	return tests, nil
}

var (
	cFunction = regexp.MustCompile(`(?ms)^(?:static )?(?:void|int)\s+(\w+)\([^{;]*\{(.*?)^\}`)
	cCall     = regexp.MustCompile(`(\w+)\(`)
	cComment  = regexp.MustCompile(`(?s)/\*.*?\*/`)
)

// rdkafkaRuns reads the runner's table of tests, and keeps those that use a broker and are not manual.
func rdkafkaRuns(dir string) (runs []rdkafkaRun, err error) {
	source, err := os.ReadFile(filepath.Join(dir, "test.c"))
	if err != nil {
		return nil, err
	}
	_, table, _ := strings.Cut(string(source), "struct test tests[] = {")
	table, _, _ = strings.Cut(table, "{NULL}")
	for _, row := range strings.Split(table, " _TEST(")[1:] {
		if strings.Contains(row, "TEST_F_LOCAL") || strings.Contains(row, "TEST_F_MANUAL") {
			continue
		}
		name, _, _ := strings.Cut(row, ",")
		run := rdkafkaRun{name: name, scenario: "default"}
		if strings.Contains(row, `"noautocreate"`) {
			run.scenario = "noautocreate"
		}
		parts := []string{""}
		if file := splitFiles[run.number()]; file != "" {
			source, err := os.ReadFile(filepath.Join(dir, file))
			if err != nil {
				return nil, err
			}
			if parts = subtests(string(source), "main_"+name); len(parts) == 0 {
				return nil, fmt.Errorf("found no subtests of %s in %s", name, file)
			}
		}
		for _, run.subtest = range parts {
			runs = append(runs, run)
		}
	}
	return runs, nil
}

// subtests returns the functions that begin a subtest and that a test's main function reaches.
func subtests(source, main string) (found []string) {
	bodies := map[string]string{}
	for _, function := range cFunction.FindAllStringSubmatch(cComment.ReplaceAllString(source, ""), -1) {
		bodies[function[1]] = function[2]
	}
	var visit func(name string)
	visit = func(name string) {
		body := bodies[name]
		delete(bodies, name)
		if strings.Contains(body, "SUB_TEST") {
			found = append(found, name)
			return
		}
		for _, call := range cCall.FindAllStringSubmatch(body, -1) {
			visit(call[1])
		}
	}
	visit(main)
	return found
}

func (r rdkafkaRun) number() string { return r.name[:4] }

func (r rdkafkaRun) start(ctx context.Context, c *cluster.Cluster, built, jars, protocol string, output *os.File) result {
	if pattern := fixedPatterns[r.name]; pattern != nil {
		pattern.Lock()
		defer pattern.Unlock()
		if err := deleteTopics(ctx, c, pattern.text); err != nil {
			return failure("%v", err)
		}
	}
	dir, err := workDir(c.Dir, built, jars)
	if err == nil {
		conf := fmt.Appendf(nil, "bootstrap.servers=%s\ntest.topic.random=true\n", c.Bootstrap())
		err = os.WriteFile(filepath.Join(dir, "test.conf"), conf, 0o644)
	}
	if err != nil {
		return failure("%v", err)
	}
	variables := []string{
		"TESTS=" + r.number(), "TEST_SCENARIO=" + r.scenario, "TEST_CONSUMER_GROUP_PROTOCOL=" + protocol,
		"TEST_KAFKA_VERSION=4.4.0", "BROKERS=" + c.Bootstrap(), "KAFKA_PATH=" + dir,
		"LD_LIBRARY_PATH=" + filepath.Join(built, "src") + ":" + filepath.Join(built, "src-cpp"),
		// Under this variable some tests skip themselves.
		"CI=",
	}
	if r.subtest != "" {
		variables = append(variables, "SUBTESTS="+r.subtest+":")
	}
	// Told that twelve tests run at once, the runner gives each five times as long.
	cmd := exec.CommandContext(ctx, filepath.Join(built, "tests", "test-runner"), "-L", "-p12")
	cmd.Dir = dir
	return r.result(execute(cmd, output, variables...))
}

func deleteTopics(ctx context.Context, c *cluster.Cluster, part string) error {
	client, err := c.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(ctx)
	for name := range topics {
		if err == nil && strings.Contains(name, part) {
			err = c.DeleteTopic(ctx, name)
		}
	}
	return err
}

var (
	color        = regexp.MustCompile("\x1b\\[[0-9;]*m")
	summaryRow   = regexp.MustCompile(`(?m)^\| (\d{4}\w+) +\| +(\w+) \|[^|]*\|(.*)`)
	failMessage  = regexp.MustCompile(`### Test "\d.*###\n(.*)`)
	skippedChild = regexp.MustCompile(`\[ (\w+:\d+).*: SKIP: `)
)

// result reads the runner's summary. A test that times out or crashes takes the runner with it.
func (r rdkafkaRun) result(text string, status error) result {
	text = color.ReplaceAllString(text, "")
	if message := failMessage.FindStringSubmatch(text); message != nil {
		return failure("%s", message[1])
	}
	if status != nil {
		return failure("the runner ended with %v", status)
	}
	rows := summaryRow.FindAllStringSubmatch(text, -1)
	switch at := slices.IndexFunc(rows, func(row []string) bool { return row[1] == r.name }); {
	case at < 0:
		return failure("the summary lacks the test")
	case rows[at][2] == "SKIPPED":
		return result{Outcome: skipped, Detail: strings.TrimSpace(rows[at][3])}
	case rows[at][2] != "PASSED":
		return failure("%s %s", rows[at][2], rows[at][3])
	}
	if r.subtest != "" && !strings.Contains(text, "[ "+r.subtest+":") {
		return result{Outcome: skipped, Detail: "the test does not run this subtest here"}
	}
	whole := result{Outcome: passed}
	for _, child := range skippedChild.FindAllStringSubmatch(text, -1) {
		whole.Answer = append(whole.Answer, "skipped "+child[1])
	}
	if r.subtest != "" && len(whole.Answer) > 0 && !strings.Contains(text, ": PASS (") {
		return result{Outcome: skipped, Detail: "the subtest skips itself"}
	}
	return whole
}
