import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.impl.TypedMessageBuilderImpl;

/** Sends what only the Java client can. Usage: Send URL {fields | chunks | transactions} TOPIC. */
public class Send {
    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    /** To TOPIC-false unbatched, and to TOPIC-true in batches. */
    static void fields(PulsarClient client, String topic) throws Exception {
        for (boolean batching : List.of(false, true)) {
            Producer<String> producer = client.newProducer(Schema.STRING).topic(topic + "-" + batching)
                    .producerName("java").enableBatching(batching).batchingMaxPublishDelay(1, TimeUnit.DAYS)
                    .compressionType(CompressionType.ZLIB).create();
            producer.newMessage().value("full").key("k\u00e9").orderingKey(bytes("order"))
                    .property("a", "\u65e5").property("", "").eventTime(1234).sequenceId(10).sendAsync();
            producer.newMessage().value("").key("").sequenceId(11).sendAsync();
            producer.newMessage().value(null).keyBytes(new byte[] {0, -1}).sequenceId(15).sendAsync();
            producer.flush();
            var copy = (TypedMessageBuilderImpl<String>) producer.newMessage();
            copy.getMetadataBuilder().setReplicatedFrom("far");
            copy.value("late").deliverAt(5678).sequenceId(20).send();
        }
    }

    /** Four threads share a producer. Each sends a million of its own letter, in a hundred chunks. */
    static void chunks(PulsarClient client, String topic) throws Exception {
        Producer<byte[]> producer = client.newProducer().topic(topic).enableBatching(false).enableChunking(true)
                .chunkMaxMessageSize(10_000).maxPendingMessages(4).blockIfQueueFull(true).create();
        List<CompletableFuture<?>> sends = IntStream.range(0, 4).<CompletableFuture<?>>mapToObj(number -> {
            byte[] payload = new byte[1_000_000];
            Arrays.fill(payload, (byte) ('a' + number));
            return CompletableFuture.supplyAsync(() -> producer.sendAsync(payload).join(), job -> new Thread(job).start());
        }).toList();
        sends.forEach(CompletableFuture::join);
    }

    /** Prints "open" with a transaction open, and commits that when its input ends. */
    static void transactions(PulsarClient client, String topic) throws Exception {
        Producer<byte[]> producer = client.newProducer().topic(topic).sendTimeout(0, TimeUnit.SECONDS).create();
        for (String text : List.of("committed", "aborted", "open", "aborted at the end")) {
            Transaction transaction = client.newTransaction().withTransactionTimeout(5, TimeUnit.MINUTES).build().get();
            producer.newMessage(transaction).value(bytes(text)).send();
            if (text.equals("open")) {
                System.out.println(text);
                System.in.readAllBytes();
            }
            (text.startsWith("aborted") ? transaction.abort() : transaction.commit()).get();
        }
    }

    public static void main(String[] args) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0])
                .enableTransaction(args[1].equals("transactions")).build()) {
            switch (args[1]) {
                case "fields" -> fields(client, args[2]);
                case "chunks" -> chunks(client, args[2]);
                default -> transactions(client, args[2]);
            }
        }
    }
}
