package peers;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelEoSStreamProcessor;
import io.confluent.parallelconsumer.RecordContext;
import io.confluent.parallelconsumer.reactor.ReactorProcessor;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** A contender: Confluent's parallel-consumer in key order, on the "engine" "threads", "virtual" or "reactor". */
public class ParallelConsumer {
    public static void main(String[] arguments) throws Exception {
        KafkaContest.run(Peer.setting("engine").equals("reactor") ? ParallelConsumer::react : ParallelConsumer::poll);
    }

    private static Runnable poll(Work work) {
        var processor = new ParallelEoSStreamProcessor<>(options()) {
            @Override
            protected ThreadPoolExecutor setupWorkerPool(int size) {
                var threads = Peer.setting("engine").equals("virtual") ? Thread.ofVirtual() : Thread.ofPlatform();
                return (ThreadPoolExecutor) Executors.newFixedThreadPool(size, threads.factory());
            }
        };
        processor.subscribe(List.of(Peer.setting("topic")));
        processor.poll(context -> {
            var record = context.getSingleRecord();
            try {
                work.handle(Order.decode(record.value()));
            } catch (Work.Failure failure) {
                if (!isLastTry(record)) {
                    throw failure;
                }
                KafkaContest.deadLetter(record.getConsumerRecord()).join();
            }
        });
        return processor::closeDontDrainFirst;
    }

    private static Runnable react(Work work) {
        var processor = new ReactorProcessor<>(options(), Schedulers::immediate);
        processor.subscribe(List.of(Peer.setting("topic")));
        processor.react(context -> {
            var record = context.getSingleRecord();
            var order = Order.decode(record.value());
            if (!Work.WAITS) {
                work.handle(order);
                return Mono.just(order);
            }
            work.begin(order);
            return Mono.delay(Work.CALL)
                    .<Object>map(_ -> {
                        work.end(order);
                        return order;
                    })
                    .onErrorResume(
                            _ -> isLastTry(record),
                            _ -> Mono.fromFuture(KafkaContest.deadLetter(record.getConsumerRecord())));
        });
        return processor::closeDontDrainFirst;
    }

    /** It retries for ever, and leaves dead-lettering to its user. */
    private static boolean isLastTry(RecordContext<byte[], byte[]> record) {
        return record.getNumberOfFailedAttempts() >= Work.RETRIES;
    }

    private static ParallelConsumerOptions<byte[], byte[]> options() {
        return ParallelConsumerOptions.<byte[], byte[]>builder()
                .consumer(pacedConsumer())
                .ordering(ProcessingOrder.KEY)
                .maxConcurrency(Peer.number("concurrency"))
                .messageBufferSize(Peer.number("buffer"))
                .retryDelayProvider(record -> Work.waitAfter(record.getNumberOfFailedAttempts()))
                // Its control loop may sleep for this long, however soon a retry is due.
                .defaultMessageRetryDelay(Duration.ofMillis(10))
                // A partition whose commit metadata is too long gets no new work until the next commit.
                .commitInterval(Duration.ofSeconds(1))
                .build();
    }

    /**
     * Polls at most "pace" records a second. It pauses its partitions no more than once a second, and unpaced it
     * fetches enough in between to fill its heap, which stalls it in some runs.
     */
    private static KafkaConsumer<byte[], byte[]> pacedConsumer() {
        return new KafkaConsumer<>(KafkaContest.consumerSettings()) {
            @Override
            public ConsumerRecords<byte[], byte[]> poll(Duration timeout) {
                var records = super.poll(timeout);
                Work.sleep(Duration.ofSeconds(records.count()).dividedBy(Peer.number("pace")));
                return records;
            }
        };
    }
}
