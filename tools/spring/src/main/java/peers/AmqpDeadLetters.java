package peers;

import java.net.URI;
import java.nio.charset.StandardCharsets;
import org.springframework.amqp.rabbit.config.RetryInterceptorBuilder;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.retry.RejectAndDontRequeueRecoverer;
import org.springframework.amqp.rabbit.retry.RepublishMessageRecoverer;

/**
 * Listens to "queue". A failure is republished to the queue "errors" if that is set, and otherwise rejected.
 * As by Spring's default, a republished one has no stack trace unless "trace" is true.
 */
public class AmqpDeadLetters {
    public static void main(String[] arguments) throws Exception {
        var connections = new CachingConnectionFactory(URI.create(Peer.setting("url")));
        connections.setVirtualHost("/");
        var errors = System.getProperty("peer.errors");
        var recoverer = errors == null
                ? new RejectAndDontRequeueRecoverer()
                : new RepublishMessageRecoverer(new RabbitTemplate(connections), "", errors)
                        .includeStackTrace(Boolean.getBoolean("peer.trace"));
        var container = new SimpleMessageListenerContainer(connections);
        container.setQueueNames(Peer.setting("queue"));
        container.setAdviceChain(RetryInterceptorBuilder.stateless().maxRetries(0).recoverer(recoverer).build());
        container.setMessageListener(message -> Peer.handle(new String(message.getBody(), StandardCharsets.UTF_8)));
        container.start();
        Peer.runUntilInputCloses(() -> {
            container.stop();
            connections.destroy();
        });
    }
}
