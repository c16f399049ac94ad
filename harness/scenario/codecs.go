package scenario

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"loglane/harness/clients"
	"loglane/harness/cluster"
)

const recordsPerCodec = 2000

// useCodecs has a client write one topic with each codec in turn, and read it all back.
func useCodecs(ctx context.Context, c *cluster.Cluster, name string) error {
	t, err := newTraffic(ctx, c, client{name: name, idempotent: true}, 100)
	if err != nil {
		return err
	}
	defer t.close()
	if err := t.startMembers(1); err != nil {
		return err
	}
	for _, codec := range clients.Codecs {
		if err := t.startProducer("compression.type=" + codec); err != nil {
			return err
		}
		if err := t.send(t.sent.Load() + recordsPerCodec); err != nil {
			return err
		}
		if err := t.finishProducer(ctx); err != nil {
			return err
		}
	}
	if err := t.finishMembers(ctx); err != nil {
		return err
	}
	// A client that doubts the broker's support sends a batch uncompressed, and says nothing.
	stored := make([]bool, len(clients.Codecs))
	_, err = t.verify(ctx, func(r *kgo.Record) { stored[r.Attrs.CompressionType()] = true })
	if err != nil {
		return err
	}
	for number, codec := range clients.Codecs {
		if !stored[number] {
			return fmt.Errorf("no batch was stored with codec %s", codec)
		}
	}
	log.Printf("ok: %s: codecs %v", name, clients.Codecs)
	return nil
}
