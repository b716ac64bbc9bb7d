package peers;

import java.time.Duration;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.support.ExponentialBackOffWithMaxRetries;
import org.springframework.util.ObjectUtils;
import org.springframework.util.backoff.BackOff;

/** A contender: "threads" listeners of the kind that "listener" names, "record" or "batch". */
public class SpringKafka {
    public static void main(String[] arguments) throws Exception {
        KafkaContest.run(SpringKafka::start);
    }

    private static Runnable start(Work work) {
        MessageListener<byte[], byte[]> single = record -> work.handle(Order.decode(record.value()));
        BatchMessageListener<byte[], byte[]> batch = records ->
                Batches.handle(records, ConsumerRecord::value, work, record -> KafkaContest.deadLetter(record).join());
        var properties = new ContainerProperties(Peer.setting("topic"));
        properties.setMessageListener(Peer.setting("listener").equals("record") ? single : batch);
        return listen(properties, ladder());
    }

    /** Starts "threads" listeners, and returns what stops them. */
    static Runnable listen(ContainerProperties properties, DefaultErrorHandler errorHandler) {
        properties.setPollTimeout(100);
        properties.setStopImmediate(true);
        properties.setShutdownTimeout(30_000);
        var consumers = new DefaultKafkaConsumerFactory<byte[], byte[]>(KafkaContest.consumerSettings());
        var container = new ConcurrentMessageListenerContainer<>(consumers, properties);
        container.setConcurrency(Peer.number("threads"));
        container.setCommonErrorHandler(errorHandler);
        // Paused until every thread has its share, or the first to join would hold up the rest for a whole batch.
        container.pause();
        container.start();
        while (container.getContainers().stream().anyMatch(one -> ObjectUtils.isEmpty(one.getAssignedPartitions()))) {
            Work.sleep(Duration.ofMillis(20));
        }
        container.resume();
        return container::stop;
    }

    /** Retries in place, since retry topics would give up key order. */
    private static DefaultErrorHandler ladder() {
        var backOff = new ExponentialBackOffWithMaxRetries(Work.RETRIES);
        backOff.setInitialInterval(Work.waitAfter(1).toMillis());
        backOff.setMultiplier(2);
        return deadLettering(KafkaContest.TEMPLATE, backOff);
    }

    static DefaultErrorHandler deadLettering(KafkaTemplate<byte[], byte[]> template, BackOff backOff) {
        var recoverer = new DeadLetterPublishingRecoverer(
                template, (_, _) -> new TopicPartition(Peer.setting("errors"), -1));
        var handler = new DefaultErrorHandler(recoverer, backOff);
        handler.setSeekAfterError(false); // Keeps the rest of the poll, instead of fetching it again.
        return handler;
    }
}
