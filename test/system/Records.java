import java.math.BigDecimal;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;

/**
 * Sends typed messages to topics whose names begin with a prefix, says "ready", and after a line of
 * input prints all that they hold, as its classes read it. Usage: Records URL PREFIX.
 */
public class Records {
    public static class First {
        public static class Order {
            public long orderId = 1;
            public BigDecimal total = new BigDecimal("-12.340");
            public Instant placedAt = Instant.parse("1969-12-31T23:59:58.250001Z");
            public List<String> tags = List.of("é");
        }
    }

    public static class Second {
        public static class Order extends First.Order {
            public String note;

            @Override
            public String toString() {
                return orderId + " " + total + " " + placedAt + " " + tags + " " + note;
            }
        }
    }

    static PulsarClient client;
    static String prefix;

    static <T> void send(String name, Schema<T> schema, T value) throws Exception {
        try (Producer<T> producer = client.newProducer(schema).topic(prefix + name).create()) {
            producer.send(value);
        }
    }

    static <T> void print(String name, Schema<T> schema) throws Exception {
        try (Reader<T> reader =
                client.newReader(schema).topic(prefix + name).startMessageId(MessageId.earliest).create()) {
            while (reader.hasMessageAvailable()) {
                Object value = reader.readNext(30, TimeUnit.SECONDS).getValue();
                String text = value instanceof KeyValue<?, ?> pair ? pair.getKey() + "=" + pair.getValue() : "" + value;
                System.out.write(("> " + name + " " + text + "\n").getBytes("UTF-8"));
            }
        }
    }

    static Schema<KeyValue<Integer, Second.Order>> pair(KeyValueEncodingType encoding) {
        return Schema.KeyValue(Schema.INT32, Schema.AVRO(Second.Order.class), encoding);
    }

    public static void main(String[] args) throws Exception {
        client = PulsarClient.builder().serviceUrl(args[0]).build();
        prefix = args[1];
        Second.Order second = new Second.Order();
        second.orderId = 2;
        second.note = "new";

        send("avro", Schema.AVRO(First.Order.class), new First.Order());
        send("avro", Schema.AVRO(Second.Order.class), second);
        send("json", Schema.JSON(First.Order.class), new First.Order());
        send("json", Schema.JSON(Second.Order.class), second);
        send("inline", pair(KeyValueEncodingType.INLINE), new KeyValue<>(7, second));
        send("separated", pair(KeyValueEncodingType.SEPARATED), new KeyValue<>(7, second));
        send("string", Schema.STRING, "né");
        send("double", Schema.DOUBLE, -1.5);
        send("instant", Schema.INSTANT, second.placedAt);
        System.out.println("ready");
        System.in.read();

        print("avro", Schema.AVRO(Second.Order.class));
        print("json", Schema.JSON(Second.Order.class));
        print("inline", pair(KeyValueEncodingType.INLINE));
        print("separated", pair(KeyValueEncodingType.SEPARATED));
        print("string", Schema.STRING);
        print("double", Schema.DOUBLE);
        print("instant", Schema.INSTANT);
        System.out.flush();
        client.close();
    }
}
