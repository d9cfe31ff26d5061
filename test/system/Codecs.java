import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.*;
import java.util.*;
import org.apache.avro.SchemaCompatibility;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.common.schema.*;

/**
 * The Java client's codecs. Answers each line of input with a line. Words are separated by spaces,
 * and bytes are in hex.
 *
 * <pre>
 * write NAME          the sample's schema type, definition, body, and properties as name and value
 * same NAME BODY      whether the body reads as the sample
 * read SCHEMA BODY    the record, by a generic reader
 * compatible A B      whether each schema can read what the other writes
 * </pre>
 */
public class Codecs {
    public enum State { OPEN, SHUT }

    public static class Place {
        public String city = "Tromsø";
    }

    public static class Order {
        public long orderId = 9007199254740993L;
        public BigDecimal total = new BigDecimal("-12.340");
        public Instant placedAt = Instant.parse("2024-01-02T03:04:05.123456Z");
        public Instant bornAt = Instant.parse("1969-12-31T23:59:58.250Z");
        public LocalDate day = LocalDate.of(2024, 1, 2);
        public LocalTime clock = LocalTime.of(3, 4);
        public LocalDateTime local = LocalDateTime.of(2024, 1, 2, 3, 4, 5, 123_000_000);
        public UUID uuid = new UUID(1, 2);
        public State state = State.SHUT;
        public Place place = new Place();
        public byte[] bytes = {0, -1};
        public double ratio = Double.NaN;
        public List<LocalDate> days = List.of(LocalDate.of(1969, 12, 31));
        public Map<String, Integer> counts = Map.of("a", 1);
        public String missing;
    }

    public static class Legacy {
        public Date at = new Date(-1500);
    }

    record Sample<T>(Schema<T> schema, T value) {
        byte[] body() {
            return schema.encode(value);
        }

        boolean same(byte[] body) {
            return Arrays.equals(schema.encode(schema.decode(body)), body());
        }
    }

    static final HexFormat HEX = HexFormat.of();

    static Sample<?> sample(String name) {
        Order order = new Order();
        SchemaDefinition<Order> definition = SchemaDefinition.<Order>builder().withPojo(Order.class).build();
        return switch (name) {
            case "avro" -> new Sample<>(Schema.AVRO(definition), order);
            case "json" -> new Sample<>(Schema.JSON(definition), order);
            case "legacy" -> new Sample<>(Schema.JSON(Legacy.class), new Legacy());
            case "string" -> new Sample<>(Schema.STRING, "é");
            case "bool" -> new Sample<>(Schema.BOOL, true);
            case "int8" -> new Sample<>(Schema.INT8, (byte) -2);
            case "int16" -> new Sample<>(Schema.INT16, (short) -300);
            case "int32" -> new Sample<>(Schema.INT32, -70000);
            case "int64" -> new Sample<>(Schema.INT64, Long.MIN_VALUE);
            case "float" -> new Sample<>(Schema.FLOAT, 0.1f);
            case "double" -> new Sample<>(Schema.DOUBLE, 0.1);
            case "date" -> new Sample<>(Schema.DATE, new Date(-1500));
            case "time" -> new Sample<>(Schema.TIME, new java.sql.Time(1500));
            case "timestamp" -> new Sample<>(Schema.TIMESTAMP, new java.sql.Timestamp(1500));
            case "instant" -> new Sample<>(Schema.INSTANT, order.bornAt);
            case "local_date" -> new Sample<>(Schema.LOCAL_DATE, order.day);
            case "local_time" -> new Sample<>(Schema.LOCAL_TIME, order.clock);
            case "local_date_time" -> new Sample<>(Schema.LOCAL_DATE_TIME, order.local);
            case "key_value" -> new Sample<>(
                    Schema.KeyValue(Schema.INT32, Schema.AVRO(Place.class), KeyValueEncodingType.INLINE),
                    new KeyValue<>(7, order.place));
            default -> throw new IllegalArgumentException(name);
        };
    }

    static String hex(String text) {
        return HEX.formatHex(text.getBytes(StandardCharsets.UTF_8));
    }

    static org.apache.avro.Schema parse(String hex) {
        return new org.apache.avro.Schema.Parser().parse(new String(HEX.parseHex(hex), StandardCharsets.UTF_8));
    }

    static boolean reads(String reader, String writer) {
        return SchemaCompatibility.checkReaderWriterCompatibility(parse(reader), parse(writer)).getType()
                == SchemaCompatibility.SchemaCompatibilityType.COMPATIBLE;
    }

    static String describe(Sample<?> sample) {
        SchemaInfo info = sample.schema().getSchemaInfo();
        StringJoiner words = new StringJoiner(" ");
        words.add("" + info.getType().getValue()).add(HEX.formatHex(info.getSchema()));
        words.add(HEX.formatHex(sample.body()));
        info.getProperties().forEach((name, value) -> words.add(hex(name)).add(hex(value)));
        return words.toString();
    }

    static Object answer(String[] words) throws Exception {
        return switch (words[0]) {
            case "write" -> describe(sample(words[1]));
            case "same" -> sample(words[1]).same(HEX.parseHex(words[2]));
            case "read" -> new GenericDatumReader<>(parse(words[1]))
                    .read(null, DecoderFactory.get().binaryDecoder(HEX.parseHex(words[2]), null));
            default -> reads(words[1], words[2]) && reads(words[2], words[1]);
        };
    }

    public static void main(String[] args) throws Exception {
        for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); ) {
            System.out.println(answer(lines.nextLine().split(" ")));
        }
    }
}
