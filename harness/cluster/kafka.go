package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"loglane/harness/tools"
)

// jvmFlags are those of Kafka's own start script, with a 2 GB heap.
var jvmFlags = []string{
	"-Xms2g", "-Xmx2g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
	// A compiler thread that exited would take its CPU time with it, and warm-up watches that time.
	"-XX:-UseDynamicNumberOfCompilerThreads",
	// Otherwise each killed JVM leaves a file in /tmp.
	"-XX:+PerfDisableSharedMem",
	"-Dlog4j2.level=WARN",
}

var lightJVMFlags = []string{
	"-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:+PerfDisableSharedMem", "-Dlog4j2.level=WARN",
}

func configureKafka(ctx context.Context, c *Cluster) error {
	classPath, err := tools.KafkaClassPath(ctx)
	if err != nil {
		return err
	}
	java, flags := tools.JDK("java"), jvmFlags
	if c.options.LightJVM {
		flags = lightJVMFlags
	}
	// 22 base64 digits, of which the last holds only two bits.
	clusterID := rand.Text()[:21] + "A"
	for _, node := range c.Nodes {
		file := node.DataDir + ".properties"
		properties := strings.Join(append(kafkaSettings(c, node), node.settings()...), "\n")
		if err := os.WriteFile(file, []byte(properties), 0o644); err != nil {
			return err
		}
		err := tools.Run(ctx, java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classPath,
			"kafka.tools.StorageTool", "format", "-t", clusterID, "-c", file)
		if err != nil {
			return err
		}
		node.command = slices.Concat([]string{java}, flags,
			[]string{"-Djava.io.tmpdir=" + c.Dir, "-cp", classPath, "kafka.Kafka", file})
		node.ready = node.listsItself
	}
	return nil
}

func kafkaSettings(c *Cluster, node *Node) []string {
	replicas := c.Replicas()
	majority := replicas/2 + 1
	protocol, security := "PLAINTEXT", []string(nil)
	if c.options.TLS {
		protocol, security = "SSL", c.kafkaTLSSettings()
	}
	return append(security,
		"process.roles=broker,controller",
		fmt.Sprint("node.id=", node.ID),
		"log.dirs="+node.DataDir,
		fmt.Sprintf("listeners=%s://%s,CONTROLLER://%s", protocol, node.Address, node.peer),
		fmt.Sprintf("listener.security.protocol.map=%[1]s:%[1]s,CONTROLLER:%[1]s", protocol),
		"inter.broker.listener.name="+protocol,
		"controller.listener.names=CONTROLLER",
		"controller.quorum.voters="+c.list(func(n *Node) string { return fmt.Sprintf("%d@%s", n.ID, n.peer) }),
		fmt.Sprint("default.replication.factor=", replicas),
		fmt.Sprint("min.insync.replicas=", majority),
		fmt.Sprint("offsets.topic.replication.factor=", replicas),
		fmt.Sprint("transaction.state.log.replication.factor=", replicas),
		fmt.Sprint("transaction.state.log.min.isr=", majority),
		"replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
		// The benchmark deletes topics to bound its use of the disk, so their files must go promptly.
		"log.segment.delete.delay.ms=1000",
		"log.initial.task.delay.ms=1000",
	)
}

// listsItself fails until the controller has let the node in.
func (n *Node) listsItself(ctx context.Context) error {
	client, err := n.cluster.clientOf([]string{n.Address}, kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(response.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == n.ID }) {
		return fmt.Errorf("%v is still fenced", n)
	}
	return nil
}
