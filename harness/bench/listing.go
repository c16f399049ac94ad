package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/report"
	"loglane/harness/wait"
)

const listedPrefix = "listed"

// listTopics times a Metadata request for all topics, of which there are count with one partition each.
func listTopics(count int) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		return t.timeListing(ctx, count, func(client *kgo.Client, names []string) error {
			// Kafka refuses a request that makes more than 10,000 records of metadata.
			for some := range slices.Chunk(names, 1000) {
				admin := kadm.NewClient(client)
				admin.SetTimeoutMillis(int32(wait.Patience.Milliseconds()))
				created, err := admin.CreateTopics(ctx, 1, -1, nil, some...)
				if err := errors.Join(err, created.Error()); err != nil {
					return err
				}
			}
			// Kafka names a partition's leader before that leader has made the partition's files.
			return wait.Until(ctx, "every topic to answer", func(ctx context.Context) error {
				ends, err := kadm.NewClient(client).ListEndOffsets(ctx, names...)
				return errors.Join(err, ends.Error())
			})
		}, func(client *kgo.Client) (names []string, err error) {
			// Unlike kadm's, this request passes by the client's cache.
			response, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
			if err != nil {
				return nil, err
			}
			for _, topic := range response.Topics {
				if topic.ErrorCode == 0 && len(topic.Partitions) == 1 {
					names = append(names, *topic.Topic)
				}
			}
			return names, nil
		})
	}
}

// listGroups times a ListGroups request to every node, with count groups that have each committed an offset.
func listGroups(count int) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		return t.timeListing(ctx, count, func(client *kgo.Client, names []string) error {
			topic, err := t.cluster.CreateTopic(ctx, "bench", 1)
			if err != nil {
				return err
			}
			if _, err := t.cluster.Coordinator(ctx, "any"); err != nil {
				return err
			}
			var offsets kadm.Offsets
			offsets.AddOffset(topic, 0, 0, -1)
			var committing sync.WaitGroup
			for some := range slices.Chunk(names, count/50) {
				committing.Go(func() {
					if err := t.commitIn(ctx, some, offsets); err != nil {
						t.cluster.Fail(err)
					}
				})
			}
			committing.Wait()
			return context.Cause(ctx)
		}, func(client *kgo.Client) (names []string, err error) {
			response, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, client)
			if err != nil {
				return nil, err
			}
			for _, group := range response.Groups {
				names = append(names, group.Group)
			}
			return names, kerr.ErrorForCode(response.ErrorCode)
		})
	}
}

// commitIn has a client of its own, as Kafka serves one request of a connection at a time.
func (t *trial) commitIn(ctx context.Context, groups []string, offsets kadm.Offsets) error {
	client, err := t.cluster.Client(eagerClient...)
	if err != nil {
		return err
	}
	defer client.Close()
	for _, group := range groups {
		if err := kadm.NewClient(client).CommitAllOffsets(ctx, group, offsets); err != nil {
			return fmt.Errorf("commit in %s: %w", group, err)
		}
	}
	return nil
}

// timeListing makes count things, and lists them again and again. Each answer must name them all.
func (t *trial) timeListing(ctx context.Context, count int, create func(*kgo.Client, []string) error, list func(*kgo.Client) ([]string, error)) error {
	client, err := t.cluster.Client(eagerClient...)
	if err != nil {
		return err
	}
	defer client.Close()
	names := make([]string, count)
	for i := range names {
		names[i] = t.cluster.Name(listedPrefix)
	}
	if err := create(client, names); err != nil {
		return err
	}
	listAll := func(context.Context) error {
		found, err := list(client)
		found = slices.DeleteFunc(found, func(name string) bool { return !strings.HasPrefix(name, listedPrefix) })
		if err == nil && len(found) != count {
			err = fmt.Errorf("%d of %d are listed", len(found), count)
		}
		return err
	}
	if err := wait.Until(ctx, "a whole listing", listAll); err != nil {
		return err
	}
	return t.sample(func(result *report.Result) error {
		for end := time.Now().Add(t.Window); len(result.Figures) == 0 || time.Now().Before(end); {
			start := time.Now()
			if err := listAll(ctx); err != nil {
				return err
			}
			result.Record("a listing, ms", milliseconds(time.Since(start)))
		}
		return nil
	})
}
