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

// useCodecs has one client write a topic with each codec in turn, and another read it all back.
func useCodecs(ctx context.Context, c *cluster.Cluster, writer, reader string) (*traffic, error) {
	var rounds [][]string
	for _, codec := range clients.Codecs {
		settings := []string{"compression.type=" + codec}
		if writer == clients.Librdkafka {
			// Otherwise a retry after an election could repeat records.
			settings = append(settings, "enable.idempotence=true")
		}
		rounds = append(rounds, settings)
	}
	// A client that doubts the broker's support sends a batch uncompressed, and says nothing.
	stored := make([]bool, len(clients.Codecs))
	t, err := relay(ctx, c, writer, reader, rounds, func(r *kgo.Record) { stored[r.Attrs.CompressionType()] = true })
	if err != nil {
		return nil, err
	}
	for number, codec := range clients.Codecs {
		if !stored[number] {
			return nil, fmt.Errorf("no batch was stored with codec %s", codec)
		}
	}
	log.Printf("ok: %v: codecs %v", t.client, clients.Codecs)
	return t, nil
}

// relay has one client write a topic, with other settings in each round, and another read it. It checks the history.
func relay(ctx context.Context, c *cluster.Cluster, writer, reader string, rounds [][]string, visitors ...func(*kgo.Record)) (*traffic, error) {
	t, err := newTraffic(ctx, c, client{name: writer, idempotent: true, readers: []string{reader}}, 100)
	if err != nil {
		return nil, err
	}
	defer t.close()
	if err := t.startMembers(ctx); err != nil {
		return nil, err
	}
	for _, settings := range rounds {
		if err := t.startProducer(ctx, settings...); err != nil {
			return nil, err
		}
		if err := t.send(t.sent.Load() + recordsPerCodec); err != nil {
			return nil, err
		}
		if err := t.finishProducer(ctx); err != nil {
			return nil, err
		}
	}
	if err := t.finishMembers(ctx); err != nil {
		return nil, err
	}
	_, err = t.verify(ctx, visitors...)
	return t, err
}
