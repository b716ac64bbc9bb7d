package peers;

import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;

/** Clients for the brokers in the setting "servers". */
final class Kafka {
    static ConsumerFactory<byte[], byte[]> consumers() {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", Peer.setting("servers"),
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed",
                // A member learns of a rebalance from its heartbeat.
                "heartbeat.interval.ms", 500);
        return new DefaultKafkaConsumerFactory<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static KafkaTemplate<byte[], byte[]> template() {
        Map<String, Object> settings = Map.of("bootstrap.servers", Peer.setting("servers"));
        return new KafkaTemplate<>(
                new DefaultKafkaProducerFactory<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
    }
}
