import com.fasterxml.jackson.databind.ObjectMapper;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/**
 * Attaches consumers, prints "ready", and then prints COUNT messages as lines of JSON.
 * Usage: Receive URL TYPE CONSUMERS COUNT TOPIC...
 */
public class Receive {
    record Delivery(int consumer, Message<byte[]> message) {}

    static String hex(byte[] bytes) {
        return HexFormat.of().formatHex(bytes);
    }

    static Map<String, Object> fields(Delivery delivery) throws Exception {
        Message<byte[]> message = delivery.message();
        byte[] payload = message.getData();
        Map<String, Object> fields = new HashMap<>();
        fields.put("consumer", delivery.consumer());
        fields.put("topic", message.getTopicName());
        fields.put("md5", payload == null ? null : hex(MessageDigest.getInstance("MD5").digest(payload)));
        fields.put("key", message.hasKey() ? hex(message.getKeyBytes()) : null);
        fields.put("binary_key", message.hasBase64EncodedKey());
        fields.put("ordering_key", message.hasOrderingKey() ? hex(message.getOrderingKey()) : null);
        fields.put("properties", message.getProperties());
        fields.put("event_time", message.getEventTime());
        fields.put("publish_time", message.getPublishTime());
        fields.put("producer_name", message.getProducerName());
        fields.put("sequence_id", message.getSequenceId());
        return fields;
    }

    public static void main(String[] args) throws Exception {
        BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
        ObjectMapper json = new ObjectMapper();
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            for (int i = 0; i < Integer.parseInt(args[2]); i++) {
                int number = i;
                client.newConsumer()
                        .topics(Arrays.asList(args).subList(4, args.length))
                        .subscriptionName("java")
                        .subscriptionType(SubscriptionType.valueOf(args[1]))
                        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                        .messageListener((consumer, message) -> {
                            deliveries.add(new Delivery(number, message));
                            consumer.acknowledgeAsync(message);
                        })
                        .subscribe();
            }
            System.out.println("ready");
            for (int i = 0; i < Integer.parseInt(args[3]); i++) {
                Delivery delivery = deliveries.poll(30, TimeUnit.SECONDS);
                if (delivery == null) {
                    throw new IllegalStateException("only " + i + " messages arrived");
                }
                System.out.write(json.writeValueAsBytes(fields(delivery)));
                System.out.println();
            }
        }
    }
}
