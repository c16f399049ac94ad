import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Java consumers, a thread each, behind the line protocol of members.go. */
public final class Members implements ConsumerRebalanceListener {
    private static final FileOutputStream EVENTS = new FileOutputStream(FileDescriptor.out);

    private final String id;
    private final BlockingQueue<String[]> orders = new LinkedBlockingQueue<>();
    private final Properties settings = new Properties();

    private Members(String id) {
        this.id = id;
    }

    public static void main(String[] args) throws IOException {
        // The client logs to System.out.
        System.setOut(System.err);
        var members = new HashMap<String, Members>();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] order = line.split(" ");
            if (order[1].equals("start")) {
                var member = new Members(order[0]);
                members.put(order[0], member);
                new Thread(() -> member.run(args[0], order), order[0]).start();
            } else {
                members.get(order[0]).orders.add(order);
            }
        }
        System.exit(0);
    }

    private void run(String bootstrap, String[] start) {
        for (String setting : List.of(start).subList(3, start.length)) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        String commit = (String) settings.remove("commit");
        settings.put("bootstrap.servers", bootstrap);
        settings.put("client.id", id);
        settings.put("enable.auto.commit", commit.equals("auto"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            subscribe(consumer, start[2]);
            for (String[] order = null; order == null || !order[1].equals("close"); ) {
                switch (order == null ? "resume" : order[1]) {
                    case "subscribe" -> subscribe(consumer, order[2]);
                    case "unsubscribe" -> consumer.unsubscribe();
                    case "resume" -> poll(consumer, commit);
                    default -> { }
                }
                boolean idle = order != null && List.of("stall", "unsubscribe").contains(order[1]);
                order = idle ? orders.take() : orders.poll();
            }
        } catch (RuntimeException | InterruptedException error) {
            report("error " + error);
        }
        report("closed");
    }

    private void subscribe(KafkaConsumer<String, String> consumer, String subscription) {
        if (!subscription.startsWith("^")) {
            consumer.subscribe(List.of(subscription.split(",")), this);
        } else if (settings.get("group.protocol").equals("consumer")) {
            consumer.subscribe(new SubscriptionPattern(subscription), this);
        } else {
            consumer.subscribe(Pattern.compile(subscription), this);
        }
    }

    private void poll(KafkaConsumer<String, String> consumer, String commit) {
        var records = consumer.poll(Duration.ofMillis(200));
        records.forEach(r -> report("record " + r.topic() + "/" + r.partition() + " " + r.offset()));
        if (records.isEmpty()) {
            return;
        }
        if (commit.equals("async")) {
            consumer.commitAsync(records.nextOffsets(), this::committed);
        } else if (commit.equals("sync")) {
            try {
                consumer.commitSync(records.nextOffsets());
                committed(records.nextOffsets(), null);
            } catch (CommitFailedException | RebalanceInProgressException refusal) {
                committed(records.nextOffsets(), refusal);
            }
        }
    }

    private void committed(Map<TopicPartition, OffsetAndMetadata> offsets, Exception refusal) {
        if (refusal == null) {
            offsets.forEach((p, at) -> report("committed " + p.topic() + "/" + p.partition() + " " + at.offset()));
        } else {
            System.err.println(id + " could not commit: " + refusal);
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        report("lost", partitions);
    }

    private void report(String event, Collection<TopicPartition> partitions) {
        var line = new StringBuilder(event);
        partitions.forEach(p -> line.append(" " + p.topic() + "/" + p.partition()));
        report(line.toString());
    }

    private void report(String event) {
        try {
            EVENTS.write((id + " " + event.replace('\n', ' ') + "\n").getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** A user's own assignor, whose result no broker would come up with. */
    public static final class FirstTakesAll implements ConsumerPartitionAssignor {
        @Override
        public String name() {
            return "first-takes-all";
        }

        @Override
        public GroupAssignment assign(Cluster cluster, GroupSubscription group) {
            var members = group.groupSubscription();
            String first = Collections.min(members.keySet());
            var all = new ArrayList<TopicPartition>();
            for (String topic : members.get(first).topics()) {
                cluster.partitionsForTopic(topic).forEach(p -> all.add(new TopicPartition(topic, p.partition())));
            }
            var shares = new HashMap<String, Assignment>();
            members.keySet().forEach(member -> shares.put(member, new Assignment(member.equals(first) ? all : List.of())));
            return new GroupAssignment(shares);
        }
    }
}
