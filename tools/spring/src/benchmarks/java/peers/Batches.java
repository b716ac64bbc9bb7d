package peers;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Function;

/** What the user of a batch listener must write: a virtual thread for each key, the ladder, and dead-lettering. */
final class Batches {
    static final Executor VIRTUAL = Thread::startVirtualThread;

    private record Item<M>(M message, Order order) {}

    /** The setting "order" is "key" or "none". */
    static <M> void handle(List<M> batch, Function<M, byte[]> body, Work work, Consumer<M> deadLetter) {
        Consumer<Item<M>> handle = item -> {
            if (!work.climb(item.order())) {
                deadLetter.accept(item.message());
            }
        };
        var ordered = Peer.setting("order").equals("key");
        var lanes = new HashMap<Object, List<Item<M>>>();
        for (var message : batch) {
            var item = new Item<>(message, Order.decode(body.apply(message)));
            lanes.computeIfAbsent(ordered ? item.order().customer : item.order(), _ -> new ArrayList<>()).add(item);
        }
        lanes.values().stream()
                .map(lane -> CompletableFuture.runAsync(() -> lane.forEach(handle), VIRTUAL))
                .toList()
                .forEach(CompletableFuture::join);
    }
}
