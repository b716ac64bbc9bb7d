package peers;

import com.google.gson.Gson;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.Objects;

/** Every program takes its settings as -Dpeer.NAME, reports in JSON lines, and stops when its input is closed. */
final class Peer {
    private static final Gson JSON = new Gson();

    static String setting(String name) {
        return Objects.requireNonNull(System.getProperty("peer." + name), "Give -Dpeer." + name);
    }

    static int number(String name) {
        return Integer.parseInt(setting(name));
    }

    static void report(Map<String, ?> event) {
        System.out.println(JSON.toJson(event));
    }

    static void runUntilInputCloses(Runnable stop) throws IOException {
        System.in.transferTo(OutputStream.nullOutputStream());
        stop.run();
        System.exit(0);
    }

    /** The tests' handler: a body that starts with "fail" is never handled. */
    static void handle(String body) {
        if (body.startsWith("fail")) {
            throw new IllegalStateException("refused by Spring");
        }
    }
}
