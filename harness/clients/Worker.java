import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client behind the line protocol of clients.go. */
public final class Worker {
    private static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in));
    private static final PrintStream REPORTS =
            new PrintStream(new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), 1 << 16));

    private Worker() {}

    public static void main(String[] args) throws IOException {
        // The client logs to System.out.
        System.setOut(System.err);
        var settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        var flusher = Executors.newSingleThreadScheduledExecutor();
        flusher.scheduleAtFixedRate(REPORTS::flush, 0, 10, TimeUnit.MILLISECONDS);
        try {
            if (args[0].equals("produce")) {
                produce(settings, args[2], List.of(args).subList(3, args.length));
            } else {
                consume(settings, args[2], args[3]);
            }
        } finally {
            flusher.shutdown();
            REPORTS.flush();
        }
    }

    private static void produce(Properties settings, String topic, List<String> extra) throws IOException {
        for (String setting : extra) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
                String[] pair = line.split(" ", 2);
                producer.send(new ProducerRecord<>(topic, pair[0], pair[1]), (placed, error) -> {
                    if (error == null) {
                        report(placed.partition(), placed.offset(), pair[0], pair[1]);
                    } else {
                        REPORTS.println("error " + error);
                    }
                });
            }
        }
    }

    private static void consume(Properties settings, String topic, String group) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        var endOfInput = CompletableFuture.supplyAsync(() -> INPUT.lines().count());
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (!endOfInput.isDone()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    report(record.partition(), record.offset(), record.key(), record.value());
                }
            }
        }
    }

    private static void report(int partition, long offset, String key, String value) {
        REPORTS.println(partition + " " + offset + " " + key + " " + value);
    }
}
