package peers;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.kafka.core.KafkaTemplate;

/** What the Kafka contenders share. */
final class KafkaContest {
    static final KafkaTemplate<byte[], byte[]> TEMPLATE = Kafka.template();

    static void run(Contest.Contender contender) throws Exception {
        Contest.rehearse(contender, KafkaContest::forgetGroup);
        Contest.run(contender);
    }

    /** A poll returns no more than has been fetched, so "fetch" (bytes for each partition) must grow with "batch". */
    static Map<String, Object> consumerSettings() {
        var settings = new HashMap<String, Object>();
        settings.put("bootstrap.servers", Peer.setting("servers"));
        settings.put("group.id", Peer.setting("group"));
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", false);
        settings.put("heartbeat.interval.ms", 200);
        settings.put("key.deserializer", ByteArrayDeserializer.class);
        settings.put("value.deserializer", ByteArrayDeserializer.class);
        settings.put("max.poll.records", Peer.number("batch"));
        settings.put("max.partition.fetch.bytes", Integer.getInteger("peer.fetch", 1 << 20));
        settings.put("receive.buffer.bytes", -1);
        return settings;
    }

    /** Completes once Kafka has confirmed the copy. */
    static CompletableFuture<?> deadLetter(ConsumerRecord<byte[], byte[]> record) {
        return TEMPLATE.send(Peer.setting("errors"), record.key(), record.value());
    }

    private static void forgetGroup() {
        try (var admin = Admin.create(Map.of("bootstrap.servers", Peer.setting("servers")))) {
            var deletion = admin.deleteConsumerGroups(List.of(Peer.setting("group"))).all();
            deletion.toCompletionStage().toCompletableFuture().join();
        }
    }
}
