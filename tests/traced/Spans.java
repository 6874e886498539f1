import io.opentelemetry.api.GlobalOpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanContext;
import io.opentelemetry.api.trace.TraceFlags;
import io.opentelemetry.api.trace.TraceState;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.ContextKey;
import io.opentelemetry.context.ContextStorage;
import io.opentelemetry.context.ContextStorageProvider;
import io.opentelemetry.context.Scope;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.SpanProcessor;
import java.io.PrintStream;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BiConsumer;
import org.apache.logging.log4j.ThreadContext;
import org.slf4j.MDC;

/**
 * Each span runs the method of its own name, amid constant collections. The file "spans" gets a line
 * for each, with its ids and name. The logging context has that name under "tenant".
 */
public class Spans {
    static final String[] NAMES = {"computes", "sleeps", "locks", "delegates"};
    static final boolean IS_VIRTUAL = Boolean.getBoolean("virtual");
    static final ContextKey<String> OTHER_KEY = ContextKey.named("opentelemetry-trace-span-kex");
    static final AtomicLong TRACES = new AtomicLong();
    static final ReentrantLock LOCK = new ReentrantLock();
    static volatile Object kept;
    static ExecutorService pool;
    static Tracer tracer;
    static PrintStream truth;
    static BiConsumer<String, String> logging = (key, value) -> {};

    static void work() {
        for (long end = System.nanoTime() + 2_000_000; System.nanoTime() < end; ) kept = new byte[200];
    }

    static void computes() {
        work();
    }

    static void sleeps() throws InterruptedException {
        Thread.sleep(12);
    }

    static void locks() throws InterruptedException {
        LOCK.lock();
        Thread.sleep(10);
        LOCK.unlock();
    }

    static void delegates() throws Exception {
        pool.submit(Context.current().wrap(Spans::delegatesOn)).get();
    }

    static void delegatesOn() {
        work();
    }

    static void outside() {
        work();
    }

    static void serve(int kind) throws Exception {
        String name = NAMES[kind];
        String trace = String.format("%016x%016x", kind + 1, TRACES.incrementAndGet());
        SpanContext caller = SpanContext.createFromRemoteParent(trace, "00000000000000ff", TraceFlags.getSampled(), TraceState.getDefault());
        Span span = tracer.spanBuilder(name).setParent(Context.root().with(Span.wrap(caller))).startSpan();
        truth.println(trace + " " + span.getSpanContext().getSpanId() + " " + name);
        Scope scope = Context.current().with(OTHER_KEY, "other").with(span).makeCurrent();
        logging.accept("secret", "password");
        logging.accept("tenant", name);
        logging.accept("x-id", "gr\u00f6\u00dfe \ud83d\ude00 " + trace + new String(new char[300]).replace('\0', '.'));
        if (kind == 0) computes();
        if (kind == 1) sleeps();
        if (kind == 2) locks();
        if (kind == 3) delegates();
        logging.accept("tenant", null);
        logging.accept("x-id", null);
        scope.close();
        span.end();
        outside();
    }

    /** Renames its span without a new context, and makes too little garbage for a collection. */
    static void rename() {
        Span span = tracer.spanBuilder("first").startSpan();
        Scope scope = span.makeCurrent();
        first();
        span.updateName("second");
        second();
        scope.close();
    }

    static void first() {
        for (long end = System.nanoTime() + 30_000_000; System.nanoTime() < end; ) {}
    }

    static void second() {
        first();
    }

    static void start(String name, Runnable task) throws Exception {
        Thread thread = IS_VIRTUAL ? (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task) : new Thread(task);
        thread.setName(name);
        if (!IS_VIRTUAL) thread.start();
    }

    /** The arguments are "sdk" or "agent", and then optionally "logback" or "log4j". */
    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        tracer = args[0].equals("agent") ? GlobalOpenTelemetry.getTracer("spans") : SdkTracerProvider.builder().addSpanProcessor(new Processor()).build().get("spans");
        if (args[args.length - 1].equals("logback")) logging = (key, value) -> { if (value == null) MDC.remove(key); else MDC.put(key, value); };
        if (args[args.length - 1].equals("log4j")) logging = (key, value) -> { if (value == null) ThreadContext.remove(key); else ThreadContext.put(key, value); };
        if (Boolean.getBoolean("rename")) Workload.run("worker", Spans::rename);
        pool = IS_VIRTUAL ? (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null) : Executors.newFixedThreadPool(2);
        truth = new PrintStream("spans");
        for (int kind = 0; kind < NAMES.length; kind++) serve(kind);
        for (int worker = 0; worker < 3; worker++) {
            start("worker", () -> {
                try {
                    // Other thread locals fill the map, so that the context's entry is not the first that jprof tries.
                    ThreadLocal<?>[] others = new ThreadLocal<?>[40];
                    for (int i = 0; i < others.length; i++) (others[i] = ThreadLocal.withInitial(Context::root)).get();
                    for (int turn = 0; others.length > 0; turn++) serve(turn % NAMES.length);
                } catch (Exception e) {
                    throw new IllegalStateException(e);
                }
            });
        }
        Workload.run("collector", () -> {
            java.util.concurrent.locks.LockSupport.parkNanos(700_000_000);
            System.gc();
        });
    }

    /** Without a span processor, the SDK makes no real spans. */
    static class Processor implements SpanProcessor {
        public void onStart(Context parent, io.opentelemetry.sdk.trace.ReadWriteSpan span) {}

        public boolean isStartRequired() {
            return false;
        }

        public void onEnd(io.opentelemetry.sdk.trace.ReadableSpan span) {}

        public boolean isEndRequired() {
            return true;
        }
    }

    /** Imitates a framework's own context storage, for -Dio.opentelemetry.context.contextStorageProvider. */
    public static class OwnStore implements ContextStorageProvider, ContextStorage {
        private final ThreadLocal<Context> current = new ThreadLocal<>();

        public OwnStore() {}

        public ContextStorage get() {
            return this;
        }

        public Scope attach(Context context) {
            Context before = current.get();
            current.set(context);
            return () -> current.set(before);
        }

        public Context current() {
            return current.get();
        }
    }
}
