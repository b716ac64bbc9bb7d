package peers;

import java.util.HexFormat;
import java.util.Map;

/** Sends a record for each of the hexadecimal "keys", and reports the partition that it went to. */
public class KafkaKeys {
    public static void main(String[] arguments) throws Exception {
        var template = Kafka.template();
        for (var key : Peer.setting("keys").split(",")) {
            var sent = template.send(Peer.setting("topic"), HexFormat.of().parseHex(key), new byte[0]).get();
            Peer.report(Map.of("key", key, "partition", sent.getRecordMetadata().partition()));
        }
        Peer.runUntilInputCloses(template::destroy);
    }
}
