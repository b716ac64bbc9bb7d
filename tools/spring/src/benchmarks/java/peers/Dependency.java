package peers;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.ConnectException;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;

/** The handler of benchmarks/incidents/apps: it calls the stub, and fails as the stub tells it to. */
final class Dependency {
    private static final ThreadLocal<Socket> CONNECTION = new ThreadLocal<>();

    static void call(int number) {
        try {
            if (CONNECTION.get() == null) {
                CONNECTION.set(new Socket("127.0.0.1", Peer.number("dependency")));
            }
            CONNECTION.get().getOutputStream().write(ByteBuffer.allocate(4).putInt(number).array());
            switch (CONNECTION.get().getInputStream().read()) {
                case 'B' -> throw new IllegalStateException("no such tier");
                case 'R' -> throw new ConnectException("the dependency is down");
                case 'U' -> throw new RuntimeException("code 17");
                case '5' -> throw new IOException("HTTP 500");
                case 'T' -> throw new SocketTimeoutException("the dependency took too long");
                case 'X', -1 -> Runtime.getRuntime().halt(1);
                default -> {}
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Whether the error or one of its causes is a familiar outage: a refusal, a time-out or HTTP 500. */
    static boolean isOutage(Throwable error) {
        return error != null && (error instanceof UncheckedIOException || isOutage(error.getCause()));
    }
}
