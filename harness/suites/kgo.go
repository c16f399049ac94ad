package suites

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"loglane/harness/cluster"
	"loglane/harness/tools"
)

const (
	franzGo    = "github.com/twmb/franz-go"
	kgoPackage = franzGo + "/pkg/kgo"
)

// companions run before a test. Alone, TestGroupSimple skips KIP-848, as nothing has yet asked the broker for its APIs.
var companions = map[string]string{"TestGroupSimple": "|TestClient_ProduceLargeMessages"}

// moduleVersion returns the version of a module that the harness itself is built with.
func moduleVersion(path string) string {
	if info, known := debug.ReadBuildInfo(); known {
		if at := slices.IndexFunc(info.Deps, func(m *debug.Module) bool { return m.Path == path }); at >= 0 {
			return info.Deps[at].Version
		}
	}
	return "unknown"
}

// kgoTests compiles the tests of franz-go's client. Each runs in a process of its own, since many panic when they fail.
func kgoTests(ctx context.Context) (tests []test, err error) {
	version := moduleVersion(franzGo)
	dir, err := tools.Cached("kgo", version, func(dir string) error {
		return tools.Run(ctx, "go", "test", "-C", "harness", "-c", "-vet=off", "-o", filepath.Join(dir, "kgo.test"), kgoPackage)
	})
	if err != nil {
		return nil, err
	}
	binary := filepath.Join(dir, "kgo.test")
	names, err := exec.CommandContext(ctx, binary, "-test.list", "^Test").Output()
	if err != nil {
		return nil, fmt.Errorf("list the tests of %s: %w", binary, err)
	}
	// One test reads the package's source.
	source, err := exec.CommandContext(ctx, "go", "list", "-C", "harness", "-f", "{{.Dir}}", kgoPackage).Output()
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", kgoPackage, err)
	}
	for name := range strings.FieldsSeq(string(names)) {
		run := func(ctx context.Context, c *cluster.Cluster, output *os.File) result {
			cmd := exec.CommandContext(ctx, binary, "-test.v", "-test.run", "^("+name+companions[name]+")$")
			cmd.Dir = strings.TrimSpace(string(source))
			text, status := execute(cmd, output, "KGO_SEEDS="+c.Bootstrap(), "KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000")
			return goResult(name, text, status)
		}
		tests = append(tests, test{name: kgoSuite + "/" + name, version: version, run: run})
	}
	return tests, nil
}

var (
	goOutcome = regexp.MustCompile(`--- (PASS|SKIP|FAIL): (\S+)`)
	goMessage = regexp.MustCompile(`(?m)^(?:panic: |\s+\w+_test\.go:\d+: )(.*)`)
)

func goResult(name, text string, status error) result {
	var why string
	if message := goMessage.FindStringSubmatch(text); message != nil {
		why = message[1]
	}
	var r result
	for _, line := range goOutcome.FindAllStringSubmatch(text, -1) {
		switch word, whose := line[1], line[2]; {
		case word == "SKIP" && whose == name:
			r.Outcome, r.Detail = skipped, why
		case word == "SKIP":
			r.Answer = append(r.Answer, "skipped "+whose)
		case word == "PASS" && whose == name:
			r.Outcome = passed
		}
	}
	if status == nil && r.Outcome == notRun {
		status = errors.New("no result")
	}
	if status != nil {
		return failure("%v: %s", status, why)
	}
	return r
}
