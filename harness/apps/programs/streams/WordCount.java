import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;

/** Takes BOOTSTRAP NAME STATE_DIR INPUT OUTPUT, and writes each word's new count, exactly once, until it is killed. */
public final class WordCount {
    private WordCount() {}

    public static void main(String[] args) {
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream(args[3], Consumed.with(text, text))
                .groupBy((number, word) -> word, Grouped.with("words", text, text))
                .count(Materialized.as("counts"))
                .toStream()
                .mapValues(count -> count.toString())
                .to(args[4], Produced.with(text, text));

        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[1]);
        settings.put("state.dir", args[2]);
        settings.put("processing.guarantee", "exactly_once_v2");
        // Every count is written, and at once, so that a kill finds records in an open transaction.
        settings.put("statestore.cache.max.bytes", "0");
        settings.put("linger.ms", "0");
        settings.put("commit.interval.ms", "500");
        // These only keep the run short.
        settings.put("session.timeout.ms", "10000");
        settings.put("heartbeat.interval.ms", "1000");
        settings.put("repartition.purge.interval.ms", "2000");

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((now, before) -> {
            // A failed thread is not replaced, so an error that Streams cannot get over fails the test.
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }
}
