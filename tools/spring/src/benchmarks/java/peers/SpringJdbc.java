package peers;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.postgresql.util.PSQLException;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.BatchListenerFailedException;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.util.backoff.FixedBackOff;

/** A contender of benchmarks/batches: batch listeners that each run the statement "upsert" on their own connection. */
public class SpringJdbc {
    private static final String CHECK_VIOLATION = "23514";
    private static final ThreadLocal<Connection> CONNECTION = ThreadLocal.withInitial(SpringJdbc::connect);

    public static void main(String[] arguments) throws Exception {
        Contest.run(SpringJdbc::start);
    }

    private static Runnable start(Work work) {
        BatchMessageListener<byte[], byte[]> listener =
                records -> store(records.stream().map(record -> Order.decode(record.value())).toList(), work);
        var properties = new ContainerProperties(Peer.setting("topic"));
        properties.setMessageListener(listener);
        properties.setSyncCommits(false);
        // After a failure it polls once while paused, which by default waits for 100 ms.
        properties.setPollTimeoutWhilePaused(Duration.ZERO);
        // The recoverer waits for each dead letter, so the producer must not linger. A refused row gets no retry.
        var template = new KafkaTemplate<>(KafkaContest.TEMPLATE.getProducerFactory(), Map.of("linger.ms", 0));
        return SpringKafka.listen(properties, SpringKafka.deadLettering(template, new FixedBackOff(0, 0)));
    }

    /** Spring commits the records before the one that is named, so those must be stored first. */
    private static void store(List<Order> orders, Work work) {
        if (orders.isEmpty()) {
            return;
        }
        try (var statement = CONNECTION.get().prepareStatement(Peer.setting("upsert"))) {
            statement.setObject(1, orders.stream().mapToInt(order -> order.number).toArray());
            statement.setObject(2, orders.stream().mapToInt(order -> order.luck).toArray());
            statement.setObject(3, orders.stream().map(order -> order.customer).toArray(String[]::new));
            statement.setObject(4, orders.stream().mapToInt(order -> order.pence).toArray());
            statement.executeUpdate();
            work.done.add(orders.size());
        } catch (SQLException error) {
            if (!CHECK_VIOLATION.equals(error.getSQLState())) {
                throw new IllegalStateException(error);
            }
            int index = refusedIndex(orders, (PSQLException) error);
            store(orders.subList(0, index), work);
            throw new BatchListenerFailedException("PostgreSQL refused the row", error, index);
        }
    }

    /** The error's detail quotes the row, as in "Failing row contains (17, ...". */
    private static int refusedIndex(List<Order> orders, PSQLException error) {
        var detail = error.getServerErrorMessage().getDetail();
        int number = Integer.parseInt(detail, detail.indexOf('(') + 1, detail.indexOf(','), 10);
        return orders.stream().map(order -> order.number).toList().indexOf(number);
    }

    private static Connection connect() {
        try {
            return DriverManager.getConnection(Peer.setting("jdbc"));
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }
}
