import java.nio.charset.StandardCharsets;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;

/** Sends a message for each key on standard input, routed by the defaults. Usage: SendKeys URL TOPIC. */
public class SendKeys {
    public static void main(String[] args) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build();
                Producer<byte[]> producer = client.newProducer().topic(args[1]).blockIfQueueFull(true).create()) {
            for (String key : new String(System.in.readAllBytes(), StandardCharsets.UTF_8).split("\n")) {
                producer.newMessage().key(key).value(new byte[1]).sendAsync();
            }
            producer.flush();
        }
    }
}
