package service;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.URL;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** A Spring Boot service on loopback, under load from threads of its own. Once it is warm, each can pause between requests. */
@SpringBootApplication
@RestController
public class Service {
    public record Item(int id, String name, double price) {}

    @GetMapping("/items/{count}")
    public List<Item> items(@PathVariable("count") int count) {
        return IntStream.range(0, count).mapToObj(id -> new Item(id, "item " + id, id * 1.25)).toList();
    }

    private final Semaphore connections = new Semaphore(3);
    private final Map<Integer, List<Item>> cache = new HashMap<>();

    /** Has the locks of a usual service: a pool of connections, and a cache that is filled under its lock. */
    @GetMapping("/stock/{count}")
    public List<Item> stock(@PathVariable("count") int count) throws InterruptedException {
        connections.acquire();
        Thread.sleep(4);
        connections.release();
        synchronized (cache) {
            if (ThreadLocalRandom.current().nextInt(10) == 0 || cache.isEmpty()) {
                Thread.sleep(10);
                cache.put(count, items(count));
            }
            return cache.get(count);
        }
    }

    public static void main(String[] args) throws Exception {
        String[] quiet = {"--server.address=127.0.0.1", "--server.port=0", "--logging.level.root=off"};
        String port = SpringApplication.run(Service.class, quiet).getEnvironment().getProperty("local.server.port");
        URL items = URI.create("http://127.0.0.1:" + port + "/" + System.getProperty("path", "items") + "/50").toURL();
        long warm = System.nanoTime() + Long.getLong("warmup", 0) * 1_000_000, pause = Long.getLong("pause", 0) * 1_000_000;
        Runnable request = () -> {
            if (pause != 0 && System.nanoTime() > warm) LockSupport.parkNanos(pause);
            try (InputStream body = items.openStream()) {
                body.readAllBytes();
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        };
        for (int i = Integer.getInteger("clients", 1); i > 1; i--) {
            new Thread(() -> {
                while (true) request.run();
            }).start();
        }
        // This uses reflection, because a class in a package cannot name a class in the default package.
        Class.forName("Workload").getMethod("run", String.class, Runnable.class).invoke(null, "worker", request);
    }
}
