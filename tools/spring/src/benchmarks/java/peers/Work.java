package peers;

import io.confluent.parallelconsumer.PCRetriableException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.LongAdder;

/** The workload that "work" names in benchmarks/harness/workloads.py, with a check of key order. */
final class Work {
    static final Duration CALL = Duration.ofMillis(10);
    /** With the waits below, the ladder of redrive's default policy, less its jitter. */
    static final int RETRIES = 3;

    static final boolean WAITS = !Peer.setting("work").equals("nothing");
    private static final boolean FAULTY = Peer.setting("work").equals("faulty");

    final LongAdder done = new LongAdder();
    final LongAdder outOfOrder = new LongAdder();
    final LongAdder givenUp = new LongAdder();
    private final AtomicIntegerArray latest = new AtomicIntegerArray(Peer.number("keys"));
    private final Map<Integer, Integer> tries = new ConcurrentHashMap<>();

    static Duration waitAfter(int failures) {
        return Duration.ofMillis(100L << failures);
    }

    void handle(Order order) {
        if (WAITS) {
            begin(order);
            sleep(CALL);
            end(order);
        } else {
            done.increment();
        }
    }

    /** For a peer that leaves the ladder to its user. False if every try failed. */
    boolean climb(Order order) {
        for (int failures = 1; ; failures++) {
            try {
                handle(order);
                return true;
            } catch (Failure failure) {
                if (failures > RETRIES) {
                    return false;
                }
                sleep(waitAfter(failures));
            }
        }
    }

    void begin(Order order) {
        if (latest.getAndSet(order.key(), order.number) > order.number) {
            outOfOrder.increment();
        }
    }

    void end(Order order) {
        if (latest.get(order.key()) != order.number) {
            outOfOrder.increment();
        }
        if (FAULTY && order.luck < 110) {
            int attempt = tries.merge(order.number, 1, Integer::sum);
            if (attempt == RETRIES + 1) {
                givenUp.increment();
            }
            if (order.luck < 10 || attempt == 1) {
                throw new Failure();
            }
            tries.remove(order.number);
        }
        done.increment();
    }

    static void sleep(Duration time) {
        try {
            Thread.sleep(time);
        } catch (InterruptedException stop) {
            throw new IllegalStateException(stop);
        }
    }

    /** As cheap as a failure can be: it has no stack trace, and parallel-consumer does not log this type. */
    static final class Failure extends PCRetriableException {
        @Override
        public Throwable fillInStackTrace() {
            return this;
        }
    }
}
