package peers;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.util.HashMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.springframework.amqp.core.AcknowledgeMode;
import org.springframework.amqp.core.BatchMessageListener;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageDeliveryMode;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.api.ChannelAwareMessageListener;

/** A contender: one consumer, with the kind of listener that "listener" names: "record", "batch" or "lanes". */
public class SpringAmqp {
    private static final CachingConnectionFactory CONNECTIONS =
            new CachingConnectionFactory(URI.create(Peer.setting("url")));
    private static final RabbitTemplate TEMPLATE = new RabbitTemplate(CONNECTIONS);

    public static void main(String[] arguments) throws Exception {
        CONNECTIONS.setVirtualHost("/");
        CONNECTIONS.setPublisherConfirmType(CachingConnectionFactory.ConfirmType.CORRELATED);
        TEMPLATE.setUsePublisherConnection(true);
        Contest.run(SpringAmqp::start);
    }

    private static Runnable start(Work work) {
        var container = new SimpleMessageListenerContainer(CONNECTIONS);
        container.setQueueNames(Peer.setting("queue"));
        container.setPrefetchCount(Peer.number("prefetch"));
        container.setBatchSize(Integer.getInteger("peer.batch", 1)); // A batch is acknowledged as one.
        container.setReceiveTimeout(100);
        container.setForceStop(true);
        container.setShutdownTimeout(30_000);
        switch (Peer.setting("listener")) {
            case "record" -> container.setMessageListener(message -> work.handle(Order.decode(message.getBody())));
            case "batch" -> {
                container.setConsumerBatchEnabled(true);
                container.setMessageListener((BatchMessageListener)
                        batch -> Batches.handle(batch, Message::getBody, work, SpringAmqp::deadLetter));
            }
            default -> {
                container.setAcknowledgeMode(AcknowledgeMode.MANUAL);
                container.setMessageListener(lanes(work));
            }
        }
        container.start();
        return () -> {
            container.stop();
            CONNECTIONS.destroy();
        };
    }

    /** The user's own runtime: each message gets a virtual thread, after its key's last one if "order" is "key". */
    private static ChannelAwareMessageListener lanes(Work work) {
        var ordered = Peer.setting("order").equals("key");
        var none = CompletableFuture.<Void>completedFuture(null);
        var tails = new HashMap<String, CompletableFuture<Void>>();
        return (message, channel) -> {
            var order = Order.decode(message.getBody());
            Consumer<Void> handle = _ -> {
                if (!work.climb(order)) {
                    deadLetter(message);
                }
                try {
                    channel.basicAck(message.getMessageProperties().getDeliveryTag(), false);
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            };
            var tail = tails.getOrDefault(order.customer, none).thenAcceptAsync(handle, Batches.VIRTUAL);
            if (ordered) {
                tails.put(order.customer, tail);
            }
        };
    }

    /** Returns once RabbitMQ has confirmed the copy. */
    private static void deadLetter(Message message) {
        var receipt = new CorrelationData();
        message.getMessageProperties().setDeliveryMode(MessageDeliveryMode.PERSISTENT);
        TEMPLATE.send("", Peer.setting("errors"), message, receipt);
        if (!receipt.getFuture().join().ack()) {
            throw new IllegalStateException("RabbitMQ refused a dead letter");
        }
    }
}
