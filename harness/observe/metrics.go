package observe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// lagging is a group whose name would break a page that did not escape it.
const lagging = `la"g\ {é}`

var (
	metricName = regexp.MustCompile(`\b(loglane|process)_\w+`)
	// variables fills in what Grafana would.
	variables = strings.NewReplacer("$namespace", ".*", "$job", "loglane", "$__rate_interval", "1m")
)

// scrape has Prometheus watch a cluster with a lagging group, an open transaction and a failed request.
func (o *observed) scrape(ctx context.Context) error {
	p, err := startPrometheus(o.Cluster)
	if err != nil {
		return err
	}
	defer p.Kill()
	member, err := o.join(ctx, lagging, kgo.Balancers(kgo.RangeBalancer()))
	if err != nil {
		return err
	}
	defer member.Close()
	transactor, err := o.Client(kgo.TransactionalID(o.Name("open")), kgo.TransactionTimeout(5*wait.Patience))
	if err != nil {
		return err
	}
	defer transactor.Close()
	if err := errors.Join(o.produce(ctx), transactor.BeginTransaction()); err != nil {
		return err
	}
	if err := transactor.ProduceSync(ctx, &kgo.Record{Topic: o.topic}).FirstErr(); err != nil {
		return err
	}
	err = wait.Until(ctx, "a refusal", func(ctx context.Context) error {
		if _, err := kadm.NewClient(o.producer).CreateTopic(ctx, 1, -1, nil, o.topic); !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("creating %s again gives %v", o.topic, err)
		}
		return nil
	})
	if err != nil {
		return err
	}

	panels, err := dashboardExpressions()
	if err != nil {
		return err
	}
	var alerts []string
	if err := wait.Until(ctx, "the alerts to be evaluated", func(ctx context.Context) (err error) {
		alerts, err = p.alerts(ctx)
		return err
	}); err != nil {
		return err
	}
	names := metricName.FindAllString(strings.Join(slices.Concat(panels, alerts), " "), -1)
	slices.Sort(names)
	names = slices.Compact(names)
	for _, expression := range slices.Concat(facts(), names, panels) {
		if err := p.await(ctx, expression); err != nil {
			return err
		}
	}
	// Now they have samples to go wrong on.
	for _, expression := range alerts {
		if err := p.finds(ctx, fmt.Sprintf("(%s) or vector(0)", expression)); err != nil {
			return err
		}
	}
	log.Printf("%d expressions of the dashboard and %d alerts evaluate, on %d metrics", len(panels), len(alerts), len(names))
	if err := o.checkManual(ctx); err != nil {
		return err
	}
	return o.outage(ctx, p)
}

// outage kills a majority. The last node must go on answering scrapes, with figures that set the alerts off.
func (o *observed) outage(ctx context.Context, p *prometheus) error {
	alerts := []string{"LoglaneNodeDown", "LoglaneNoController", "LoglanePartitionsOffline", "LoglaneUnderReplicated"}
	raised := fmt.Sprintf("count(ALERTS{alertname=~%q})", strings.Join(alerts, "|"))
	if err := p.await(ctx, "absent("+raised+")"); err != nil {
		return err
	}
	cluster.Kill(o.Nodes[1:]...)
	if err := p.await(ctx, fmt.Sprintf("%s == %d and sum(up) == 1", raised, len(alerts))); err != nil {
		return err
	}
	log.Printf("without a majority, Prometheus has %v pending", alerts)
	if err := cluster.Start(ctx, o.Nodes[1:]...); err != nil {
		return err
	}
	return p.await(ctx, "absent("+raised+")")
}

// facts must come to hold of the cluster that scrape has set up.
func facts() []string {
	group := fmt.Sprintf("{group=%q}", lagging)
	return []string{
		"sum(up) == 3", "count(loglane_nodes == 3) == 3", "max(loglane_under_replicated_lanes + loglane_leaderless_lanes) == 0",
		"count(loglane_group_members" + group + " == 1) == 1", "loglane_group_lag_records" + group + " >= 2",
		"loglane_group_lag_seconds" + group + " > 0 < 3600", "sum(loglane_rebalance_seconds_count) > 0",
		"sum(loglane_open_transactions) == 1", "loglane_oldest_transaction_seconds > 0 < 3600",
		`loglane_request_errors_total{protocol="kafka", api="CreateTopics", error="TOPIC_ALREADY_EXISTS"} > 0`,
		`loglane_request_seconds_sum{protocol="kafka", api="Produce"} > 0`, "sum(loglane_produced_records_total) >= 3",
		"loglane_produced_bytes_total > 0", "loglane_fetched_bytes_total > 0", "loglane_elections_won_total > 0",
		"min(loglane_sync_seconds_sum) > 0", "loglane_commit_seconds_sum > 0", "loglane_exported_spans_total > 0",
		"process_resident_memory_bytes > 1e6", "process_cpu_seconds_total > 0",
		// openssl's certificates last 30 days.
		`(loglane_certificate_expiry_timestamp_seconds{file="tls-cert"} - time()) / 86400 > 29 <= 30`,
	}
}

func dashboardExpressions() (expressions []string, err error) {
	text, err := os.ReadFile(dashboardFile)
	if err != nil {
		return nil, err
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal(text, &dashboard); err != nil {
		return nil, err
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expressions = append(expressions, variables.Replace(target.Expr))
		}
	}
	if len(expressions) == 0 {
		return nil, fmt.Errorf("%s has no expression", dashboardFile)
	}
	return expressions, nil
}

// checkManual wants every metric described.
func (o *observed) checkManual(ctx context.Context) error {
	var names []string
	for _, node := range o.Nodes {
		samples, err := node.Metrics(ctx)
		if err != nil {
			return err
		}
		for sample := range samples {
			name, _, _ := strings.Cut(sample, "{")
			for _, part := range []string{"_bucket", "_sum", "_count"} {
				name = strings.TrimSuffix(name, part)
			}
			names = append(names, "`"+strings.TrimPrefix(name, "loglane_"))
		}
	}
	slices.Sort(names)
	return mentions(manualFile, slices.Compact(names))
}
