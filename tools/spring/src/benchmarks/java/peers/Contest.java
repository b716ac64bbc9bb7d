package peers;

import java.time.Duration;
import java.time.Instant;
import java.util.Map;

/** Runs a contender of benchmarks/contest, and reports its counts fifty times a second. */
final class Contest {
    interface Contender {
        /** Returns what stops it, once its running handlers have ended and been settled. */
        Runnable start(Work work) throws Exception;
    }

    static void run(Contender contender) throws Exception {
        var work = new Work();
        var stop = contender.start(work);
        Thread.ofPlatform().daemon().start(() -> {
            while (true) {
                report(work);
                Work.sleep(Duration.ofMillis(20));
            }
        });
        Peer.runUntilInputCloses(() -> {
            stop.run();
            report(work);
        });
    }

    /** Warms the JVM for "rehearsal" seconds, going through the backlog as often as that takes. */
    static void rehearse(Contender contender, Runnable rewind) throws Exception {
        var end = Instant.now().plusSeconds(Integer.getInteger("peer.rehearsal", 0));
        while (Instant.now().isBefore(end)) {
            var work = new Work();
            var stop = contender.start(work);
            while (Instant.now().isBefore(end) && work.done.sum() < Peer.number("count")) {
                Work.sleep(Duration.ofMillis(20));
            }
            stop.run();
            rewind.run();
        }
    }

    private static synchronized void report(Work work) {
        Peer.report(Map.of(
                "done", work.done.sum(), "out_of_order", work.outOfOrder.sum(), "given_up", work.givenUp.sum()));
    }
}
