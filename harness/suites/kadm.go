package suites

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/cluster"
	"loglane/harness/wait"
)

// calls holds, by a method of kadm.Client, a story that calls it with good and bad arguments.
// The package has no tests that use a broker, so these stand in, and Kafka's answers are the expected ones.
type calls map[string]func(*fixture)

func allCalls() calls {
	all := calls{}
	for _, more := range []calls{clusterCalls, topicCalls, configCalls(), groupCalls, transactionCalls, accessCalls} {
		maps.Copy(all, more)
	}
	return all
}

//go:embed kadm*.go
var kadmSources embed.FS

func kadmTests() (tests []test) {
	version := sha256.New()
	fmt.Fprint(version, moduleVersion(franzGo+"/pkg/kadm"))
	files, _ := kadmSources.ReadDir(".")
	for _, file := range files {
		source, _ := kadmSources.ReadFile(file.Name())
		version.Write(source)
	}
	all := allCalls()
	for method := range reflect.TypeFor[*kadm.Client]().Methods() {
		tests = append(tests, test{
			name:    kadmSuite + "/" + method.Name,
			version: fmt.Sprintf("%x", version.Sum(nil)[:8]),
			setting: noAutoCreate,
			run: func(ctx context.Context, c *cluster.Cluster, output *os.File) result {
				return tell(ctx, c, output, all[method.Name])
			},
		})
	}
	return tests
}

// fixture gives a story names of its own, makes what it needs, and notes what its calls return.
type fixture struct {
	*kadm.Client
	ctx     context.Context
	cluster *cluster.Cluster
	client  *kgo.Client
	// prefix starts every name, and is left out of the answer.
	prefix string
	// Of these, only what the story asks for exists, and `missing` never does.
	topic, group, id, missing string

	// aliases are pairs: a text that differs between clusters, and what the answer has in its place.
	aliases []string
	seen    [][]string
	err     error
}

func tell(ctx context.Context, c *cluster.Cluster, output *os.File, story func(*fixture)) result {
	// This ends the story's clients.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	prefix := c.Name("kadm") + "-"
	f := &fixture{
		ctx: kadm.WithAuthorizedOps(ctx), cluster: c, prefix: prefix, aliases: []string{prefix, ""},
		topic: prefix + "topic", group: prefix + "group", id: prefix + "id", missing: prefix + "missing",
	}
	f.client = f.newClient()
	f.Client = kadm.NewClient(f.client)
	if story(f); f.err != nil {
		return failure("cannot prepare the call: %v", f.err)
	}
	r, aliases := result{Outcome: passed}, strings.NewReplacer(f.aliases...)
	for _, line := range slices.Concat(f.seen...) {
		r.Answer = append(r.Answer, aliases.Replace(line))
		fmt.Fprintln(output, line)
	}
	return r
}

// see adds what a call returned to the answer. Its lines start with the call's number.
func (f *fixture) see(value any, err error) {
	path := fmt.Sprint("#", len(f.seen)+1)
	if err != nil {
		value = err
	}
	f.seen = append(f.seen, flatten(path, reflect.ValueOf(value)))
}

// must is for a step that is not under test.
func (f *fixture) must(_ any, err error) { f.err = errors.Join(f.err, err) }

func (f *fixture) newClient(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.WithContext(f.ctx), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	client, err := f.cluster.Client(append(options, cluster.Eager(50*time.Millisecond)...)...)
	if err != nil {
		panic(fmt.Sprint("a story gives a client bad options: ", err))
	}
	// The context alone does not end a produce that is under way.
	context.AfterFunc(f.ctx, client.Close)
	return client
}

// makeTopic makes two empty partitions, on the same nodes in both systems.
func (f *fixture) makeTopic() {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = f.topic, -1, -1
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{
		{Partition: 0, Replicas: []int32{1, 2, 3}}, {Partition: 1, Replicas: []int32{2, 3, 1}},
	}
	topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("-1")}}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(f.ctx, f.client)
	if err == nil {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if err == nil {
		err = f.cluster.AwaitTopic(f.ctx, f.topic)
	}
	f.must(nil, err)
}

// fillTopic makes the topic, with three batches in its first partition. The second has the latest time.
func (f *fixture) fillTopic() {
	f.makeTopic()
	for _, millis := range []int64{1000, 3000, 2000} {
		f.produce(f.client, millis)
	}
}

func (f *fixture) produce(client *kgo.Client, millis int64) {
	record := &kgo.Record{Topic: f.topic, Value: []byte("value"), Timestamp: time.UnixMilli(millis)}
	f.must(nil, client.ProduceSync(f.ctx, record).FirstErr())
}

// settle waits until every node knows of the changes so far: Kafka's brokers learn of them in order, but later.
// One that learns of a topic and a config together serves the topic first, hence two topics.
func (f *fixture) settle() {
	for range 2 {
		f.must(f.cluster.CreateTopic(f.ctx, "barrier", len(f.cluster.Nodes)))
	}
}

func (f *fixture) await(what string, isDone func(context.Context) (bool, error)) {
	f.must(nil, wait.Until(f.ctx, what, func(ctx context.Context) error {
		done, err := isDone(ctx)
		if err == nil && !done {
			err = errors.New("not yet")
		}
		return err
	}))
}

// partitions names some of the topic's, and one of a topic that does not exist.
func (f *fixture) partitions(indexes ...int32) (set kadm.TopicsSet) {
	set.Add(f.topic, indexes...)
	set.Add(f.missing, 0)
	return set
}

// own leaves out of a listing what other tests have made.
func own[M ~map[string]V, V any](f *fixture, list func() (M, error)) (M, error) {
	all, err := list()
	maps.DeleteFunc(all, func(name string, _ V) bool { return !strings.HasPrefix(name, f.prefix) })
	return all, err
}
