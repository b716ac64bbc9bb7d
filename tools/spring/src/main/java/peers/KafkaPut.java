package peers;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListener;

/**
 * A benchmark peer: "threads" listeners PUT "body" to "url" for each record, and commit after each batch.
 * It neither decodes, transforms nor logs, so a real service on Spring Kafka would be no faster.
 */
public class KafkaPut {
    public static void main(String[] arguments) throws Exception {
        System.setProperty("http.maxConnections", Peer.setting("threads"));
        var url = URI.create(Peer.setting("url")).toURL();
        var body = Peer.setting("body").getBytes(StandardCharsets.UTF_8);
        var properties = new ContainerProperties(Peer.setting("topic"));
        properties.setGroupId(Peer.setting("group"));
        properties.setMessageListener((MessageListener<byte[], byte[]>) record -> put(url, body));
        // Otherwise a thread that joins late waits for another to finish 500 records.
        properties.getKafkaConsumerProperties().setProperty("max.poll.records", "100");
        var container = new ConcurrentMessageListenerContainer<>(Kafka.consumers(), properties);
        container.setConcurrency(Peer.number("threads"));
        container.start();
        Peer.runUntilInputCloses(container::stop);
    }

    private static void put(URL url, byte[] body) {
        try {
            var call = (HttpURLConnection) url.openConnection();
            call.setRequestMethod("PUT");
            call.setRequestProperty("Authorization", "Basic dGVzdGtleTo=");
            call.setRequestProperty("Content-Type", "application/json");
            call.setRequestProperty("X-Request-Id", "benchmark");
            call.setDoOutput(true);
            call.getOutputStream().write(body);
            try (var response = call.getInputStream()) {
                response.readAllBytes();
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
