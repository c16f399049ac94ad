package observe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"loglane/harness/tools"
)

// From the top of the repository.
const (
	alertsFile     = "deploy/helm/loglane/files/alerts.yaml"
	dashboardFile  = "deploy/helm/loglane/files/dashboard.json"
	alertTestsFile = "harness/observe/alerts_test.yaml"
	runbooksFile   = "docs/alerts.md"
	manualFile     = "docs/monitoring.md"
)

var alertName = regexp.MustCompile(`- alert: (\w+)`)

// testAlerts has promtool lint and test the rules, and wants a test and a runbook for each.
func testAlerts(ctx context.Context) error {
	promtool, err := tools.Installed("prometheus", "promtool")
	if err != nil {
		return err
	}
	rules, err := os.ReadFile(alertsFile)
	if err != nil {
		return err
	}
	var links, tests, headings []string
	for _, match := range alertName.FindAllStringSubmatch(string(rules), -1) {
		links = append(links, fmt.Sprintf("runbook: %s#%s\n", runbooksFile, strings.ToLower(match[1])))
		tests = append(tests, fmt.Sprintf("alertname=%q", match[1]))
		headings = append(headings, "## "+match[1]+"\n")
	}
	return errors.Join(
		mentions(alertsFile, links), mentions(alertTestsFile, tests), mentions(runbooksFile, headings),
		tools.Run(ctx, promtool, "check", "rules", "--lint-fatal", alertsFile),
		tools.Run(ctx, promtool, "test", "rules", alertTestsFile),
	)
}

// mentions fails unless a file holds each of some texts.
func mentions(file string, texts []string) error {
	content, err := os.ReadFile(file)
	if len(texts) == 0 {
		err = errors.Join(err, fmt.Errorf("there is nothing to look for in %s", file))
	}
	for _, text := range texts {
		if !strings.Contains(string(content), text) {
			err = errors.Join(err, fmt.Errorf("%s lacks %q", file, text))
		}
	}
	return err
}
