package peers;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafkaRetryTopic;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.retrytopic.RetryTopicConfiguration;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationBuilder;
import org.springframework.kafka.retrytopic.RetryTopicHeaders;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/**
 * A listener with retry topics: TOPIC, TOPIC-retry after a fixed "delay", and TOPIC-error after "attempts" tries.
 * Only the topics in "listen" are read, so that a test can leave the others to redrive.
 */
@Configuration(proxyBeanMethods = false)
@EnableKafkaRetryTopic
public class KafkaRetryTopics {
    public static void main(String[] arguments) throws Exception {
        var context = new AnnotationConfigApplicationContext(KafkaRetryTopics.class, Listener.class);
        var wanted = List.of(Peer.setting("listen").split(","));
        for (var container : context.getBean(KafkaListenerEndpointRegistry.class).getListenerContainers()) {
            if (wanted.contains(container.getContainerProperties().getTopics()[0])) {
                container.start();
            }
        }
        Peer.runUntilInputCloses(context::close);
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<byte[], byte[]> kafkaListenerContainerFactory() {
        var factory = new ConcurrentKafkaListenerContainerFactory<byte[], byte[]>();
        factory.setConsumerFactory(Kafka.consumers());
        factory.setAutoStartup(false);
        factory.getContainerProperties().setAckMode(AckMode.RECORD);
        factory.getContainerProperties().setPollTimeout(100);
        return factory;
    }

    @Bean
    RetryTopicConfiguration retryTopics() {
        return RetryTopicConfigurationBuilder.newInstance()
                .maxAttempts(Peer.number("attempts"))
                .fixedBackOff(Peer.number("delay"))
                .useSingleTopicForSameIntervals()
                .retryTopicSuffix("-retry")
                .dltSuffix("-error")
                .doNotAutoCreateRetryTopics()
                .autoStartDltHandler(false)
                .create(Kafka.template());
    }

    @Bean
    TaskScheduler scheduler() {
        return new ThreadPoolTaskScheduler();
    }

    static class Listener {
        @KafkaListener(topics = "${peer.topic}", groupId = "${peer.group}")
        void receive(ConsumerRecord<byte[], byte[]> record) {
            var body = new String(record.value(), StandardCharsets.UTF_8);
            var attempts = record.headers().lastHeader(RetryTopicHeaders.DEFAULT_HEADER_ATTEMPTS);
            int attempt = attempts == null ? 1 : ByteBuffer.wrap(attempts.value()).getInt();
            Peer.report(Map.of("body", body, "attempt", attempt, "at", System.currentTimeMillis() / 1000.0));
            Peer.handle(body);
        }
    }
}
