import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Prints records as Connect's JsonConverter reads them. Fails if the converter would write other
 * bytes, or if Java's producer would choose another partition. Arguments: BROKER TOPIC COUNT.
 */
public final class ReadTopic {
    public static void main(String[] arguments) {
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        Map<String, Object> config = Map.of(
                "bootstrap.servers", arguments[0], "isolation.level", "read_committed", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
                var converter = new JsonConverter()) {
            converter.configure(Map.of(), false);
            String topic = arguments[1];
            var partitions = consumer.partitionsFor(topic);
            consumer.assign(partitions.stream().map(info -> new TopicPartition(topic, info.partition())).toList());
            for (int left = Integer.parseInt(arguments[2]); left > 0; ) {
                var records = consumer.poll(Duration.ofSeconds(60));
                require(!records.isEmpty(), left + " records never came");
                for (var record : records) {
                    left--;
                    int expected = Utils.toPositive(Utils.murmur2(record.key())) % partitions.size();
                    require(record.partition() == expected, "Java would choose partition " + expected);
                    out.println(roundTrip(converter, record.key()) + " " + roundTrip(converter, record.value()));
                }
            }
        }
    }

    private static Object roundTrip(JsonConverter converter, byte[] bytes) {
        var read = converter.toConnectData("topic", bytes);
        byte[] written = converter.fromConnectData("topic", read.schema(), read.value());
        if (!Arrays.equals(bytes, written)) {
            throw new AssertionError("read\n" + new String(bytes, StandardCharsets.UTF_8)
                    + "\nbut would write\n" + new String(written, StandardCharsets.UTF_8));
        }
        return read.value();
    }

    private static void require(boolean holds, String message) {
        if (!holds) {
            throw new AssertionError(message);
        }
    }
}
