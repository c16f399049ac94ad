// Package scenario holds the tests that need a whole cluster of processes and real clients.
package scenario

import (
	"context"
	"fmt"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

const kcat = "kcat"

// ClientNames lists what Clients can run.
var ClientNames = []string{clients.Java, clients.Librdkafka, clients.FranzGo, kcat}

var configurations = []client{
	{name: clients.Java, idempotent: true},
	{name: clients.Librdkafka},
	{name: clients.Librdkafka, settings: []string{"enable.idempotence=true"}, idempotent: true},
	franzGo,
}

// Clients has each named client use every codec, and then produce and consume while each node in turn is killed.
func Clients(ctx context.Context, options cluster.Options, names []string, records int64) error {
	return cluster.Run(ctx, options, func(ctx context.Context, c *cluster.Cluster) error {
		for _, name := range names {
			if err := runClient(ctx, c, name, records); err != nil {
				return err
			}
		}
		return nil
	})
}

func runClient(ctx context.Context, c *cluster.Cluster, name string, records int64) error {
	if name == kcat {
		return useKcat(ctx, c)
	}
	if _, err := useCodecs(ctx, c, name, name); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	// Apache Kafka fails this.
	if name == clients.Librdkafka && c.System == cluster.Loglane {
		if err := reassignInTransaction(ctx, c); err != nil {
			return err
		}
	}
	for _, client := range configurations {
		if client.name != name {
			continue
		}
		if err := killEach(ctx, c, client, records); err != nil {
			return err
		}
	}
	return nil
}

func killEach(ctx context.Context, c *cluster.Cluster, client client, records int64) error {
	_, err := underTraffic(ctx, c, client, 100, func(p *paced) error {
		return p.restartEach(ctx, records, func(node *cluster.Node) error {
			kill(node)
			return nil
		})
	})
	return err
}
