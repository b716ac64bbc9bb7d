package peers;

import com.alibaba.fastjson2.JSONException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.net.URI;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import org.aopalliance.aop.Advice;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.amqp.rabbit.config.RetryInterceptorBuilder;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.retry.MessageRecoverer;
import org.springframework.amqp.rabbit.retry.RejectAndDontRequeueRecoverer;
import org.springframework.amqp.support.converter.MessageConversionException;
import org.springframework.core.retry.RetryPolicy;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.support.converter.ConversionException;
import org.springframework.util.backoff.ExponentialBackOff;

/** For benchmarks/incidents: a consumer on "library", with default or "tuned" settings. SIGTERM stops it cleanly. */
public class Incidents {
    private static final boolean TUNED = Boolean.parseBoolean(Peer.setting("tuned"));
    private static final int RETRIES = 3;
    private static final long FOR_EVER = Long.MAX_VALUE;
    private static final long FIRST_WAIT_MS = 1000;
    private static final long MAX_WAIT_MS = 5000;

    public static void main(String[] arguments) throws Exception {
        var stop = switch (Peer.setting("library")) {
            case "spring-kafka" -> springKafka();
            case "spring-amqp" -> springAmqp();
            default -> parallelConsumer();
        };
        Runtime.getRuntime().addShutdownHook(new Thread(stop));
        Peer.runUntilInputCloses(() -> {});
    }

    private static Runnable springKafka() {
        var properties = new ContainerProperties(Peer.setting("topic"));
        properties.setMessageListener(
                (MessageListener<byte[], byte[]>) record -> handle(record.value(), ConversionException::new));
        var consumers = new DefaultKafkaConsumerFactory<>(kafka());
        var container = new ConcurrentMessageListenerContainer<>(consumers, properties);
        if (TUNED) {
            var recoverer = new DeadLetterPublishingRecoverer(
                    Kafka.template(), (_, _) -> new TopicPartition(Peer.setting("dead"), -1));
            var errors = new DefaultErrorHandler(recoverer, backOff(RETRIES));
            errors.setBackOffFunction((_, error) -> Dependency.isOutage(error) ? backOff(FOR_EVER) : null);
            errors.setSeekAfterError(false); // This keeps the rest of the poll, instead of fetching it again.
            container.setCommonErrorHandler(errors);
            container.setConcurrency(Peer.number("partitions"));
        }
        container.start();
        return container::stop;
    }

    private static Runnable parallelConsumer() {
        var settings = kafka();
        settings.put("enable.auto.commit", false); // It refuses to start otherwise.
        var options = ParallelConsumerOptions.<byte[], byte[]>builder().consumer(new KafkaConsumer<>(settings));
        if (TUNED) {
            options.retryDelayProvider(record -> Duration.ofMillis(
                    (long) Math.min(FIRST_WAIT_MS * Math.pow(2, record.getNumberOfFailedAttempts() - 1), MAX_WAIT_MS)));
        }
        var deadLetters = Kafka.template();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options.build());
        processor.subscribe(List.of(Peer.setting("topic")));
        processor.poll(context -> {
            try {
                handle(context.value(), JSONException::new);
            } catch (RuntimeException error) {
                var hasTriesLeft = context.getSingleRecord().getNumberOfFailedAttempts() < RETRIES;
                if (!TUNED || Dependency.isOutage(error) || (hasTriesLeft && !(error instanceof JSONException))) {
                    throw error;
                }
                deadLetters.send(Peer.setting("dead"), context.key(), context.value()).join();
            }
        });
        return processor::close;
    }

    private static Runnable springAmqp() {
        var connections = new CachingConnectionFactory(URI.create(Peer.setting("url")));
        connections.setVirtualHost("/");
        var container = new SimpleMessageListenerContainer(connections);
        container.setQueueNames(Peer.setting("queue"));
        container.setMessageListener(message -> handle(message.getBody(), MessageConversionException::new));
        if (TUNED) {
            var bugs = RetryPolicy.builder().backOff(backOff(RETRIES)).excludes(MessageConversionException.class);
            var outages = RetryPolicy.builder().backOff(backOff(FOR_EVER)).predicate(Dependency::isOutage);
            MessageRecoverer rethrow = (_, error) -> {
                throw (RuntimeException) error;
            };
            container.setAdviceChain(retrying(bugs, new RejectAndDontRequeueRecoverer()), retrying(outages, rethrow));
            container.setPrefetchCount(1);
        }
        container.start();
        return container::stop;
    }

    private static Advice retrying(RetryPolicy.Builder policy, MessageRecoverer recoverer) {
        return RetryInterceptorBuilder.stateless().retryPolicy(policy.build()).recoverer(recoverer).build();
    }

    private static ExponentialBackOff backOff(long retries) {
        var backOff = new ExponentialBackOff(FIRST_WAIT_MS, 2);
        backOff.setMaxInterval(MAX_WAIT_MS);
        backOff.setMaxAttempts(retries);
        return backOff;
    }

    private static Map<String, Object> kafka() {
        return new HashMap<>(Map.of(
                "bootstrap.servers", Peer.setting("servers"),
                "group.id", Peer.setting("group"),
                "auto.offset.reset", "earliest",
                "session.timeout.ms", Peer.number("session"),
                "key.deserializer", ByteArrayDeserializer.class,
                "value.deserializer", ByteArrayDeserializer.class));
    }

    /** A body that does not decode raises what the library's own converter would, since Spring never retries that. */
    private static void handle(byte[] body, BiFunction<String, Throwable, RuntimeException> undecodable) {
        Order order;
        try {
            order = Order.decode(body);
        } catch (JSONException error) {
            throw undecodable.apply("The body is not JSON.", error);
        }
        Dependency.call(order.number);
    }
}
