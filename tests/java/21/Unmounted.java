import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** Keeps virtual threads waiting while they are not mounted on a carrier. */
public class Unmounted {
    static class Ledger {}

    static final ExecutorService executor = Executors.newVirtualThreadPerTaskExecutor();
    static final Ledger ledger = new Ledger();
    static final ReentrantLock lock = new ReentrantLock();
    static volatile Object garbage;

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "locks" -> locks();
            case "scopes" -> scopes();
            case "socket" -> socket();
            default -> parked(Integer.parseInt(args[0]));
        }
        Workload.run("litterer", () -> {
            garbage = new byte[100_000];
            LockSupport.parkNanos(2_000_000);
        });
    }

    /** Parks this many threads. An executor starts three quarters of them, and the others are started directly. */
    static void parked(int count) throws Exception {
        CountDownLatch started = new CountDownLatch(count);
        for (int i = 0; i < count; i++) {
            if (i % 4 == 0) start("alone-" + i, () -> few(started));
            else executor.submit(() -> many(started, 5));
        }
        started.await();
    }

    static int few(CountDownLatch started) throws Exception {
        started.countDown();
        Thread.sleep(1L << 40);
        return 0;
    }

    static int many(CountDownLatch started, int depth) {
        if (depth > 1) return many(started, depth - 1);
        started.countDown();
        while (true) LockSupport.park();
    }

    /** Six threads wait for a lock and two for a monitor, whose holders sleep. Before JDK 24, the monitor pins its holder and its waiters. */
    static void locks() throws Exception {
        CountDownLatch held = new CountDownLatch(2);
        start("auditor", () -> { synchronized (ledger) { return audit(held); } });
        start("importer", () -> { lock.lock(); return load(held); });
        held.await();
        for (int i = 0; i < 6; i++) start("reader-" + i, Unmounted::read);
        for (int i = 0; i < 2; i++) start("booker-" + i, Unmounted::book);
        start("initializer", () -> Slow.VALUE);
    }

    /** A class's initializer pins its thread on every JDK. */
    static class Slow {
        static final int VALUE = linger();

        static int linger() {
            while (true) LockSupport.park();
        }
    }

    static int audit(CountDownLatch held) throws Exception {
        return few(held);
    }

    static int load(CountDownLatch held) throws Exception {
        return few(held);
    }

    static int read() {
        lock.lock();
        return 0;
    }

    static int book() {
        synchronized (ledger) {
            return 0;
        }
    }

    /** One platform thread and one virtual thread each fork ten threads in a structured scope, which is a preview API. */
    static void scopes() throws Exception {
        CountDownLatch started = new CountDownLatch(20);
        Callable<?> owner = () -> {
            Class<?> kind = Class.forName("java.util.concurrent.StructuredTaskScope");
            Object scope = kind.isInterface() ? kind.getMethod("open").invoke(null) : kind.getConstructor().newInstance();
            for (int i = 0; i < 10; i++) kind.getMethod("fork", Callable.class).invoke(scope, (Callable<?>) () -> few(started));
            return kind.getMethod("join").invoke(scope);
        };
        Waits.repeat("platform-owner", owner);
        start("virtual-owner", owner);
        started.await();
    }

    static void socket() throws Exception {
        ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Socket client = new Socket(server.getInetAddress(), server.getLocalPort()), served = server.accept();
        Waits.repeat("server", () -> {
            served.getInputStream().read();
            Thread.sleep(30);
            served.getOutputStream().write(1);
            return 0;
        });
        start("client", () -> {
            while (true) {
                client.getOutputStream().write(1);
                client.getInputStream().read();
                Thread.sleep(10);
            }
        });
    }

    static void start(String name, Callable<?> task) {
        Thread.ofVirtual().name(name).start(() -> {
            try {
                task.call();
            } catch (Exception e) {
                throw new IllegalStateException(e);
            }
        });
    }
}
