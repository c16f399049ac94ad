package scenario

import (
	"context"
	"fmt"
	"log"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

// reassignInTransaction checks that librdkafka waits for an offset that a transaction holds, whatever it is assigned meanwhile.
func reassignInTransaction(ctx context.Context, c *cluster.Cluster) error {
	const committed = 7
	topic, err := c.CreateTopic(ctx, "reassigned", 1)
	if err != nil {
		return err
	}
	first, err := clients.LibrdkafkaReassigned(ctx, c.Bootstrap(), topic, committed)
	if err != nil {
		return err
	}
	if first != committed {
		return fmt.Errorf("librdkafka starts at offset %d, but its group has committed %d", first, committed)
	}
	log.Printf("ok: librdkafka, reassigned while a transaction holds its offset")
	return nil
}
