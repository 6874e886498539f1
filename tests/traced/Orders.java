import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Scope;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.slf4j.MDC;

/**
 * A pool that serves requests at a steady rate, each with a span and a tenant. Every two seconds a
 * restock holds a lock for 400 ms, and the payments of that time wait for it.
 */
public class Orders {
    static final String MARKUP = "<img src=x onerror=alert(5)>&view=#%41+'\"";
    static final String[] TENANTS = {"north", "south", "<b onclick=alert(6)>=&#%"};
    static final Tracer TRACER = SdkTracerProvider.builder().addSpanProcessor(new Spans.Processor()).build().get("orders");
    static final Object LEDGER = new Object();
    static volatile Object kept;

    /** Each bit of `turns` picks a call, so that stacks differ as a real service's do. */
    static void render(int turns, int depth) {
        if (depth == 0) format();
        else if ((turns & 1) == 0) render(turns >> 1, depth - 1);
        else renderSection(turns >> 1, depth - 1);
    }

    static void renderSection(int turns, int depth) {
        render(turns, depth);
    }

    static void format() {
        for (long end = System.nanoTime() + Long.getLong("work", 1_000_000); System.nanoTime() < end; ) {
            List<String> lines = new ArrayList<>();
            for (int i = 0; i < 20; i++) lines.add(Integer.toString(i));
            kept = lines;
        }
    }

    static void query(int millis) {
        LockSupport.parkNanos(ThreadLocalRandom.current().nextLong(millis * 500_000L, millis * 1_500_000L));
    }

    static void browse() {
        query(40);
        render(ThreadLocalRandom.current().nextInt(), 10);
        query(40);
    }

    static void pay() {
        query(20);
        synchronized (LEDGER) {
            format();
        }
    }

    static void restock() {
        synchronized (LEDGER) {
            for (long end = System.nanoTime() + 400_000_000; System.nanoTime() < end; ) LockSupport.parkNanos(end - System.nanoTime());
        }
        query(200);
    }

    static Runnable request(String route, Runnable handler) {
        return () -> {
            Span span = TRACER.spanBuilder(route).startSpan();
            Scope scope = span.makeCurrent();
            MDC.put("tenant", TENANTS[ThreadLocalRandom.current().nextInt(TENANTS.length)]);
            handler.run();
            MDC.clear();
            scope.close();
            span.end();
        };
    }

    /** The number of threads, and of requests a second. */
    public static void main(String[] args) throws Exception {
        AtomicInteger threads = new AtomicInteger(), requests = new AtomicInteger();
        ExecutorService pool = Executors.newFixedThreadPool(Integer.parseInt(args[0]), task -> new Thread(task, "http-exec-" + threads.incrementAndGet()));
        int rate = Integer.parseInt(args[1]);
        request("warm-up", Orders::pay).run();
        long start = System.nanoTime();
        Workload.run("acceptor", () -> {
            int number = requests.incrementAndGet();
            LockSupport.parkNanos(start + number * 1_000_000_000L / rate - System.nanoTime());
            if (number % (2 * rate) == rate) pool.execute(request("POST /restock", Orders::restock));
            else if (number % 10 == 1) pool.execute(request("POST /pay", Orders::pay));
            else if (number % 10 == 2) pool.execute(request(MARKUP, () -> query(30)));
            else pool.execute(request("GET /browse", Orders::browse));
        });
    }
}
