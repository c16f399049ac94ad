package observe

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	pb "loglane/harness/gen/loglane/v1"
	"loglane/harness/wait"
)

const (
	// Every trace that a test begins has an id that starts like this, and the same span at its top.
	callerTrace = "ca11e4"
	callerSpan  = "00000000000000aa"
	caller      = "[" + callerSpan + "]/"
)

var spanName = regexp.MustCompile(`^((kafka|grpc) [A-Z]\w+|call|answer|append|sync|replicate|commit|rebalance( \w+)?)$`)

// sender makes one request under a traceparent.
type sender func(ctx context.Context, traceparent string) error

func (o *observed) traces(ctx context.Context) error {
	trust, err := credentials.NewClientTLSFromFile(o.AuthorityFile(), "")
	if err != nil {
		return err
	}
	var producers []pb.ProducerServiceClient
	for _, node := range o.Nodes {
		connection, err := grpc.NewClient("passthrough:///"+node.GRPC, grpc.WithTransportCredentials(trust), grpc.WithNoProxy())
		if err != nil {
			return err
		}
		defer connection.Close()
		producers = append(producers, pb.NewProducerServiceClient(connection))
	}
	// Calls go to each node in turn, so that some are forwarded and some are not.
	calls, records := 0, []*pb.NewRecord{{Value: []byte(secret)}}
	next := func(ctx context.Context, traceparent string) (pb.ProducerServiceClient, context.Context) {
		calls++
		return producers[calls%len(producers)], metadata.AppendToOutgoingContext(ctx, "traceparent", traceparent)
	}
	kafka := func(ctx context.Context, traceparent string) error {
		return o.produce(ctx, kgo.RecordHeader{Key: "traceparent", Value: []byte(traceparent)})
	}
	unary := func(ctx context.Context, traceparent string) error {
		producer, ctx := next(ctx, traceparent)
		_, err := producer.Produce(ctx, &pb.ProduceRequest{Topic: o.topic, Records: records})
		return err
	}
	streamed := func(ctx context.Context, traceparent string) error {
		producer, ctx := next(ctx, traceparent)
		stream, err := producer.ProduceBatches(ctx)
		if err == nil {
			err = stream.Send(&pb.ProduceBatchesRequest{Batches: []*pb.Batch{{Topic: o.topic, Records: records}}})
		}
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	}
	refused := func(ctx context.Context, traceparent string) error {
		producer, ctx := next(ctx, traceparent)
		if _, err := producer.Produce(ctx, &pb.ProduceRequest{Topic: o.topic}); err == nil {
			return errors.New("a request without records is taken")
		}
		return nil
	}

	if err := kafka(ctx, fmt.Sprintf("00-%032x-%s-00", 1, callerSpan)); err != nil {
		return err
	}
	for at, test := range []struct {
		send  sender
		check func(tree) bool
	}{
		{kafka, isWrite(caller + "kafka Produce")},
		{unary, isWrite(caller + "grpc Produce/call/answer")},
		{streamed, isWrite(caller + "grpc ProduceBatches")},
		{streamed, isWrite(caller + "grpc ProduceBatches/call/answer")},
		{refused, isRefusal},
	} {
		if err := o.follow(ctx, at, test.send, test.check); err != nil {
			return err
		}
	}
	if err := o.rebalance(ctx, kgo.Balancers(kgo.RangeBalancer()), "join", "sync"); err != nil {
		return err
	}
	if err := o.rebalance(ctx, kgo.ServerSideBalancer(), "assign", "reconcile"); err != nil {
		return err
	}
	return errors.Join(o.checkSpans(), o.sampledCommit(ctx))
}

// follow sends requests until the trace of one passes the check. An election may spoil any one of them.
func (o *observed) follow(ctx context.Context, test int, send sender, check func(tree) bool) error {
	var sent []string
	return wait.Until(ctx, fmt.Sprint("trace ", test), func(ctx context.Context) error {
		trees, seen := o.collector.trees(), tree{}
		for _, id := range sent {
			if check(trees[id]) {
				log.Printf("trace %s:%v", id, trees[id])
				return nil
			} else if len(trees[id]) > len(seen) {
				seen = trees[id]
			}
		}
		id := fmt.Sprintf("%s%02x%024x", callerTrace, test, len(sent))
		sent = append(sent, id)
		return errors.Join(send(ctx, fmt.Sprintf("00-%s-%s-01", id, callerSpan)), fmt.Errorf("the fullest is:%v", seen))
	})
}

// isWrite wants every stage on one leader, and a sync on each other node.
func isWrite(top string) func(tree) bool {
	return func(t tree) bool {
		leader := t.nodes(top)
		for _, stage := range []string{"append", "sync", "replicate", "commit"} {
			if len(leader) != 1 || !slices.Equal(t.nodes(top+"/"+stage), leader) {
				return false
			}
		}
		followers := t.nodes(top + "/replicate/sync")
		appended, committed := t[top+"/append"][0], t[top+"/commit"][0]
		return len(followers) == 2 && !slices.Contains(followers, leader[0]) &&
			appended.StartTimeUnixNano < committed.StartTimeUnixNano && committed.EndTimeUnixNano <= t[top][0].EndTimeUnixNano
	}
}

func isRefusal(t tree) bool {
	return slices.ContainsFunc(t[caller+"grpc Produce"], func(one span) bool {
		return one.Kind == otlp.Span_SPAN_KIND_SERVER &&
			one.Status.GetCode() == otlp.Status_STATUS_CODE_ERROR && one.Status.Message == "INVALID_ARGUMENT"
	})
}

// rebalance has members join new groups, until one's rebalance has been traced with these phases.
func (o *observed) rebalance(ctx context.Context, protocol kgo.Opt, first, second string) error {
	var groups []string
	var joined time.Time
	return wait.Until(ctx, "a rebalance with "+first+" and "+second, func(attempt context.Context) error {
		for id, t := range o.collector.trees() {
			whole, before, after := t["rebalance"], t["rebalance/rebalance "+first], t["rebalance/rebalance "+second]
			if len(whole) == 1 && len(before) > 0 && len(after) == 1 && before[0].EndTimeUnixNano <= after[0].StartTimeUnixNano &&
				slices.Contains(groups, attribute(whole[0].Attributes, "messaging.consumer.group.name")) &&
				strings.HasSuffix(attribute(whole[0].Attributes, "loglane.cause"), "joined") {
				log.Printf("trace %s:%v", id, t)
				return nil
			}
		}
		if time.Since(joined) > 5*time.Second {
			groups = append(groups, o.Name("group"))
			member, err := o.join(ctx, groups[len(groups)-1], protocol)
			if err != nil {
				return err
			}
			member.Close()
			joined = time.Now()
		}
		return fmt.Errorf("there is none of %v", groups)
	})
}

// checkSpans wants nothing but what has been asked for, at a ratio of 0.
func (o *observed) checkSpans() error {
	for id, t := range o.collector.trees() {
		for path, spans := range t {
			for _, one := range spans {
				if !spanName.MatchString(one.Name) || strings.Contains(one.String(), secret) {
					return fmt.Errorf("this span should not be exported: %v", one)
				}
				if !strings.HasPrefix(id, callerTrace) && !strings.HasPrefix(one.Name, "rebalance") {
					return fmt.Errorf("nobody has asked for %s of trace %s", path, id)
				}
			}
		}
	}
	return nil
}

// sampledCommit waits for the trace of an offset commit, which a node has begun by itself.
func (o *observed) sampledCommit(ctx context.Context) error {
	if err := o.sampleAll(ctx); err != nil {
		return err
	}
	group, offsets := o.Name("group"), kadm.Offsets{}
	offsets.AddOffset(o.topic, 0, 1, -1)
	return wait.Until(ctx, "a sampled offset commit", func(ctx context.Context) error {
		for id, t := range o.collector.trees() {
			if isWrite("kafka OffsetCommit")(t) {
				log.Printf("trace %s:%v", id, t)
				return nil
			}
		}
		return errors.Join(kadm.NewClient(o.producer).CommitAllOffsets(ctx, group, offsets), errors.New("none has every stage"))
	})
}
