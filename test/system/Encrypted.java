import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/**
 * Decrypts COUNT messages, and encrypts them again for the key "app": in batches, or chunks if large.
 * Usage: Encrypted URL FROM TO COUNT PUBLIC_KEY PRIVATE_KEY.
 */
public class Encrypted {
    public static void main(String[] args) throws Exception {
        String publicKey = Path.of(args[4]).toUri().toString();
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            Consumer<byte[]> consumer = client.newConsumer().topic(args[1]).subscriptionName("java")
                    .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                    .defaultCryptoKeyReader(Path.of(args[5]).toUri().toString()).subscribe();
            var builder = client.newProducer().topic(args[2]).compressionType(CompressionType.ZLIB)
                    .addEncryptionKey("app").defaultCryptoKeyReader(publicKey);
            Producer<byte[]> batches = builder.clone().batchingMaxPublishDelay(1, TimeUnit.MINUTES).create();
            Producer<byte[]> chunks = builder.clone().enableBatching(false).enableChunking(true).create();

            for (int i = 0; i < Integer.parseInt(args[3]); i++) {
                Message<byte[]> message = consumer.receive(30, TimeUnit.SECONDS);
                if (message.size() > 1_000_000) {
                    batches.flush();
                    chunks.newMessage().key(message.getKey()).value(message.getData()).send();
                } else {
                    batches.newMessage().key(message.getKey()).value(message.getData()).sendAsync();
                }
            }
            batches.flush();
        }
    }
}
