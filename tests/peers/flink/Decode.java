import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.time.LocalDate;
import java.time.LocalTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.HexFormat;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.factories.DeserializationFormatFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.table.types.utils.TypeConversions;

/**
 * Prints the rows that Flink reads from one message a line, each as a JSON array of its kind and
 * its values as text. Arguments: FORMAT ROW_TYPE, such as canal-json 'ROW&lt;ID INT&gt;'.
 */
public final class Decode {
    public static void main(String[] arguments) throws Exception {
        var loader = Decode.class.getClassLoader();
        LogicalType rowType = LogicalTypeParser.parse(arguments[1], loader);
        var context = stub(DynamicTableSource.Context.class, TypeInformation.of(RowData.class));
        // Through the factory, so that the defaults are those of a table in Flink SQL.
        DeserializationSchema<RowData> schema = FactoryUtil
                .discoverFactory(loader, DeserializationFormatFactory.class, arguments[0])
                .createDecodingFormat(null, new Configuration())
                .createRuntimeDecoder(context, TypeConversions.fromLogicalToDataType(rowType));
        schema.open(stub(DeserializationSchema.InitializationContext.class, null));

        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        var json = new ObjectMapper();
        var types = rowType.getChildren();
        for (String line; (line = in.readLine()) != null; ) {
            var rows = new ArrayList<RowData>();
            schema.deserialize(line.getBytes(StandardCharsets.UTF_8), new ListCollector<>(rows));
            for (RowData row : rows) {
                var printed = json.createArrayNode().add(row.getRowKind().shortString());
                for (int i = 0; i < types.size(); i++) {
                    Object value = row.isNullAt(i) ? null : RowData.createFieldGetter(types.get(i), i).getFieldOrNull(row);
                    printed.add(value == null ? null : text(types.get(i), value));
                }
                out.println(printed);
            }
        }
    }

    /** A context with one answer to everything. Only a running job needs what the real ones hold. */
    private static <T> T stub(Class<T> type, Object answer) {
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (proxy, method, values) -> answer));
    }

    private static String text(LogicalType type, Object value) {
        // The formatters always write the seconds, which toString leaves out when they are zero.
        return switch (type.getTypeRoot()) {
            case DECIMAL -> ((DecimalData) value).toBigDecimal().toPlainString();
            case BINARY, VARBINARY -> HexFormat.of().withUpperCase().formatHex((byte[]) value);
            case DATE -> LocalDate.ofEpochDay((Integer) value).toString();
            case TIME_WITHOUT_TIME_ZONE ->
                DateTimeFormatter.ISO_LOCAL_TIME.format(LocalTime.ofNanoOfDay((Integer) value * 1_000_000L));
            case TIMESTAMP_WITHOUT_TIME_ZONE ->
                DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(((TimestampData) value).toLocalDateTime());
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE -> ((TimestampData) value).toInstant().toString();
            default -> value.toString();
        };
    }
}
