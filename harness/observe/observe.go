// Package observe checks what a cluster tells its operators: traces, metrics, alerts and logs.
package observe

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// Names lists what Run can run.
var Names = []string{"alerts", "traces", "metrics", "logs"}

// secret is in every record, and must be in no span, metric or log.
const secret = "for-consumers-only"

// observed is a cluster with TLS that logs JSON and traces. Node 1 reaches the collector over TLS too.
type observed struct {
	*cluster.Cluster
	collector *collector
	topic     string
	// producer does not compress, so that a node can see a record's traceparent.
	producer   *kgo.Client
	samplesAll bool
}

// Run runs the named checks on one cluster.
func Run(ctx context.Context, options cluster.Options, names []string) error {
	options = options.With("offsets.topic.num.partitions=3", "group.initial.rebalance.delay.ms=0")
	options.TLS, options.Unstarted = true, true
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) (err error) {
		o := &observed{Cluster: c}
		if o.collector, err = startCollector(c.IdentityFile()); err != nil {
			return err
		}
		defer o.collector.stop()
		for _, node := range c.Nodes {
			o.configure(node, 0)
		}
		if err := cluster.Start(ctx, c.Nodes...); err != nil {
			return err
		}
		if o.topic, err = c.CreateTopic(ctx, "observed", 1); err != nil {
			return err
		}
		if o.producer, err = c.Client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0)); err != nil {
			return err
		}
		defer o.producer.Close()
		checks := map[string]func(context.Context) error{"alerts": testAlerts, "traces": o.traces, "metrics": o.scrape, "logs": o.logs}
		for _, name := range Names {
			if !slices.Contains(names, name) {
				continue
			}
			if err := checks[name](ctx); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			log.Printf("ok: %s", name)
		}
		return nil
	})
}

// configure holds from the node's next launch.
func (o *observed) configure(node *cluster.Node, traceRatio float64) {
	endpoint := "http://" + o.collector.plain
	if node.ID == 1 {
		endpoint = "https://" + o.collector.secured
	}
	node.Wrapper = []string{
		"env", "LOGLANE_LOG_FORMAT=json", "LOGLANE_OTLP_ENDPOINT=" + endpoint,
		fmt.Sprint("LOGLANE_TRACE_RATIO=", traceRatio), "SSL_CERT_FILE=" + o.AuthorityFile(),
	}
}

// sampleAll restarts each node in turn with a ratio of 1, unless they have it already.
func (o *observed) sampleAll(ctx context.Context) error {
	if o.samplesAll {
		return nil
	}
	o.samplesAll = true
	for _, node := range o.Nodes {
		o.configure(node, 1)
		if err := node.Terminate(ctx); err != nil {
			return err
		}
		if err := cluster.Start(ctx, node); err != nil {
			return err
		}
	}
	return nil
}

func (o *observed) produce(ctx context.Context, headers ...kgo.RecordHeader) error {
	record := &kgo.Record{Topic: o.topic, Key: []byte(secret), Value: []byte(secret), Headers: headers}
	return o.producer.ProduceSync(ctx, record).FirstErr()
}

// join returns a new member of a group, once that has read a record and committed. It then reads no more.
func (o *observed) join(ctx context.Context, group string, protocol kgo.Opt) (*kgo.Client, error) {
	if err := o.produce(ctx); err != nil {
		return nil, err
	}
	member, err := o.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(o.topic), kgo.DisableAutoCommit(), protocol)
	if err != nil {
		return nil, err
	}
	var records []*kgo.Record
	return member, wait.Until(ctx, "a commit by "+group, func(ctx context.Context) error {
		if len(records) == 0 {
			if records = member.PollRecords(ctx, 1).Records(); len(records) == 0 {
				return fmt.Errorf("it has read nothing of %s", o.topic)
			}
		}
		return member.CommitRecords(ctx, records...)
	})
}
