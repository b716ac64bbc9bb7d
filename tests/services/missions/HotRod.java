import java.net.URI;
import org.infinispan.client.hotrod.RemoteCache;
import org.infinispan.client.hotrod.RemoteCacheManager;
import org.infinispan.client.hotrod.configuration.ConfigurationBuilder;
import org.infinispan.commons.configuration.StringConfiguration;

/** Uses caches as the Java service does. Arguments: URL CACHE,... [KEY VALUE]... It puts those, and prints all. */
public class HotRod {
    public static void main(String[] arguments) {
        URI url = URI.create(arguments[0]);
        String[] user = url.getUserInfo().split(":");
        ConfigurationBuilder settings = new ConfigurationBuilder();
        settings.addServer().host(url.getHost()).port(url.getPort());
        settings.security().authentication().username(user[0]).password(user[1]).realm("default")
                .serverName("infinispan").saslMechanism("DIGEST-MD5");
        var layout = new StringConfiguration("<distributed-cache mode=\"SYNC\" owners=\"2\"/>");
        try (RemoteCacheManager manager = new RemoteCacheManager(settings.build())) {
            for (String name : arguments[1].split(",")) {
                RemoteCache<String, String> cache = manager.administration().getOrCreateCache(name, layout);
                for (int index = 2; index < arguments.length; index += 2) {
                    cache.put(arguments[index], arguments[index + 1]);
                }
                for (String key : cache.keySet()) {
                    System.out.println(name + "\t" + key + "\t" + cache.get(key));
                }
            }
        }
    }
}
