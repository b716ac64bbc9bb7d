package peers;

import java.nio.charset.StandardCharsets;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;

/** A listener without retry topics, whose failures go straight to TOPIC-dlt. */
public class KafkaDeadLetters {
    public static void main(String[] arguments) throws Exception {
        var properties = new ContainerProperties(Peer.setting("topic"));
        properties.setGroupId(Peer.setting("group"));
        properties.setMessageListener((MessageListener<byte[], byte[]>)
                record -> Peer.handle(new String(record.value(), StandardCharsets.UTF_8)));
        var container = new KafkaMessageListenerContainer<>(Kafka.consumers(), properties);
        var recoverer = new DeadLetterPublishingRecoverer(Kafka.template());
        container.setCommonErrorHandler(new DefaultErrorHandler(recoverer, new FixedBackOff(0, 0)));
        container.start();
        Peer.runUntilInputCloses(container::stop);
    }
}
