package peers;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.ConnectException;
import java.net.Socket;
import java.net.URI;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListener;

/** For benchmarks/ledgers: a consumer on "library" with its default settings. SIGTERM stops it cleanly. */
public class Defaults {
    private static Socket dependency;

    public static void main(String[] arguments) throws Exception {
        dependency = new Socket("127.0.0.1", Peer.number("dependency"));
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
        properties.setMessageListener((MessageListener<byte[], byte[]>) record -> handle(record.value()));
        var consumers = new DefaultKafkaConsumerFactory<>(kafka());
        var container = new ConcurrentMessageListenerContainer<>(consumers, properties);
        container.start();
        return container::stop;
    }

    private static Runnable parallelConsumer() {
        var settings = kafka();
        settings.put("enable.auto.commit", false); // It refuses to start otherwise.
        var options = ParallelConsumerOptions.<byte[], byte[]>builder().consumer(new KafkaConsumer<>(settings)).build();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        processor.subscribe(List.of(Peer.setting("topic")));
        processor.poll(context -> handle(context.value()));
        return processor::close;
    }

    private static Runnable springAmqp() {
        var connections = new CachingConnectionFactory(URI.create(Peer.setting("url")));
        connections.setVirtualHost("/");
        var container = new SimpleMessageListenerContainer(connections);
        container.setQueueNames(Peer.setting("queue"));
        container.setMessageListener(message -> handle(message.getBody()));
        container.start();
        return container::stop;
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

    /** The handler of benchmarks/ledgers/apps. */
    private static void handle(byte[] body) {
        int number = Order.decode(body).number;
        try {
            Thread.sleep(Duration.ofMillis(2 + number % 7));
            callDependency(number);
        } catch (InterruptedException stop) {
            throw new IllegalStateException(stop);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static synchronized void callDependency(int number) throws IOException {
        new DataOutputStream(dependency.getOutputStream()).writeInt(number);
        switch (dependency.getInputStream().read()) {
            case 'F' -> throw new IllegalStateException("refused");
            case 'D' -> throw new ConnectException("the dependency is down");
            case 'K', -1 -> Runtime.getRuntime().halt(1);
            default -> {}
        }
    }
}
