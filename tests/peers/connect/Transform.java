import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.util.RawValue;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;
import org.apache.kafka.common.Configurable;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.transforms.Transformation;
import org.apache.kafka.connect.transforms.predicates.Predicate;

/**
 * Applies Connect's and Debezium's transformations. Arguments: connector settings, as NAME=VALUE.
 * Reads and prints JSON lines with a topic, a key and a value with their schemas, and headers.
 */
public final class Transform {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final JsonConverter CONVERTER = new JsonConverter();
    private static final SimpleHeaderConverter HEADERS = new SimpleHeaderConverter();

    public static void main(String[] arguments) throws IOException, ReflectiveOperationException {
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        // Log4j would write among the records.
        System.setOut(System.err);
        CONVERTER.configure(Map.of(), false);

        var settings = new HashMap<String, String>();
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        List<UnaryOperator<SourceRecord>> stages = new ArrayList<>();
        for (String alias : settings.getOrDefault("transforms", "").split(",")) {
            if (!alias.isBlank()) {
                stages.add(stage(settings, alias.strip()));
            }
        }

        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            SourceRecord record = read(JSON.readTree(line));
            for (var stage : stages) {
                record = record == null ? null : stage.apply(record);
            }
            if (record != null) {
                out.println(write(record));
            }
        }
    }

    private static UnaryOperator<SourceRecord> stage(Map<String, String> settings, String alias)
            throws ReflectiveOperationException {
        var own = under(settings, "transforms." + alias + ".");
        String predicateAlias = own.remove("predicate");
        boolean negate = Boolean.parseBoolean(own.remove("negate"));
        Transformation<SourceRecord> transformation = create(own);
        if (predicateAlias == null) {
            return transformation::apply;
        }
        Predicate<SourceRecord> predicate = create(under(settings, "predicates." + predicateAlias + "."));
        return record -> predicate.test(record) != negate ? transformation.apply(record) : record;
    }

    private static Map<String, String> under(Map<String, String> settings, String prefix) {
        var found = new HashMap<String, String>();
        settings.forEach((name, value) -> {
            if (name.startsWith(prefix)) {
                found.put(name.substring(prefix.length()), value);
            }
        });
        return found;
    }

    @SuppressWarnings("unchecked")
    private static <T extends Configurable> T create(Map<String, String> settings) throws ReflectiveOperationException {
        T plugin = (T) Class.forName(settings.get("type")).getConstructor().newInstance();
        plugin.configure(settings);
        return plugin;
    }

    private static SourceRecord read(JsonNode line) throws IOException {
        String topic = line.required("topic").asText();
        var key = data(topic, line.get("key"));
        var value = data(topic, line.get("value"));
        var record = new SourceRecord(
                Map.of(), Map.of(), topic, null, key.schema(), key.value(), value.schema(), value.value());
        // Kept as text, because the header converter would guess a type and might write other text.
        for (var header : line.path("headers").properties()) {
            record.headers().addString(header.getKey(), header.getValue().textValue());
        }
        return record;
    }

    private static SchemaAndValue data(String topic, JsonNode envelope) throws IOException {
        boolean absent = envelope == null || envelope.isNull();
        return CONVERTER.toConnectData(topic, absent ? null : JSON.writeValueAsBytes(envelope));
    }

    private static String write(SourceRecord record) throws IOException {
        String topic = record.topic();
        var line = JSON.createObjectNode().put("topic", topic);
        line.putRawValue("key", envelope(topic, record.keySchema(), record.key()));
        line.putRawValue("value", envelope(topic, record.valueSchema(), record.value()));
        var headers = line.putObject("headers");
        for (var header : record.headers()) {
            headers.put(header.key(), text(HEADERS.fromConnectHeader(topic, header.key(), header.schema(), header.value())));
        }
        return JSON.writeValueAsString(line);
    }

    private static RawValue envelope(String topic, Schema schema, Object value) {
        byte[] bytes = CONVERTER.fromConnectData(topic, schema, value);
        return new RawValue(bytes == null ? "null" : text(bytes));
    }

    private static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
