package observe

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"

	"loglane/harness/cluster"
	"loglane/harness/tools"
	"loglane/harness/wait"
)

// prometheus is a real one, which scrapes every node each second and evaluates the alerts.
type prometheus struct {
	*cluster.Process
	address string
}

func startPrometheus(c *cluster.Cluster) (*prometheus, error) {
	program, err := tools.Installed("prometheus", "prometheus")
	if err != nil {
		return nil, err
	}
	alerts, err := filepath.Abs(alertsFile)
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: loglane
    scheme: https
    tls_config: {ca_file: %q}
    static_configs:
      - targets:
`, alerts, c.AuthorityFile())
	for _, node := range c.Nodes {
		config += fmt.Sprintf("          - %q\n", node.HTTP())
	}
	configFile := filepath.Join(c.Dir, "prometheus.yaml")
	if err := os.WriteFile(configFile, []byte(config), 0o644); err != nil {
		return nil, err
	}
	address, err := cluster.FreeAddress()
	if err != nil {
		return nil, err
	}
	process, err := c.Spawn("prometheus", exec.Command(program,
		"--config.file", configFile, "--web.listen-address", address, "--storage.tsdb.path", filepath.Join(c.Dir, "tsdb")))
	return &prometheus{process, address}, err
}

// ask returns the data that a path of the HTTP API answers with.
func ask[T any](ctx context.Context, p *prometheus, path string) (data T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.address+"/api/v1/"+path, nil)
	if err != nil {
		return data, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return data, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  T
	}
	if err = json.NewDecoder(response.Body).Decode(&answer); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer.Error)
	}
	return answer.Data, err
}

// finds fails unless an expression evaluates, and gives at least one series.
func (p *prometheus) finds(ctx context.Context, expression string) error {
	data, err := ask[struct{ Result []any }](ctx, p, "query?query="+url.QueryEscape(expression))
	if err != nil {
		return fmt.Errorf("%s: %w", expression, err)
	}
	if len(data.Result) == 0 {
		return fmt.Errorf("%s finds nothing", expression)
	}
	return nil
}

func (p *prometheus) await(ctx context.Context, expression string) error {
	return wait.Until(ctx, "a sample", func(ctx context.Context) error { return p.finds(ctx, expression) })
}

// alerts returns the rules' expressions, once each has been evaluated without an error.
func (p *prometheus) alerts(ctx context.Context) (expressions []string, err error) {
	type rule struct{ Name, Query, Health, LastError string }
	data, err := ask[struct{ Groups []struct{ Rules []rule } }](ctx, p, "rules")
	if err == nil && len(data.Groups) == 0 {
		return nil, fmt.Errorf("%s is not loaded", alertsFile)
	}
	for _, group := range data.Groups {
		for _, rule := range group.Rules {
			if rule.Health != "ok" {
				return nil, fmt.Errorf("the health of %s is %s: %s", rule.Name, rule.Health, rule.LastError)
			}
			expressions = append(expressions, rule.Query)
		}
	}
	return expressions, err
}
