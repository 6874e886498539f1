import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/**
 * A scheduler that wakes every 100 ms to do nothing, and runs one slow job when it reads a line. Beside it, two threads
 * each wait in two methods that are equally deep in the stack, and three times as long in the first.
 */
public class Resting {
    static void first(long nanos) {
        LockSupport.parkNanos(nanos);
    }

    static void second(long nanos) {
        LockSupport.parkNanos(nanos);
    }

    static void slowJob() {
        for (long end = System.nanoTime() + 400_000_000; System.nanoTime() < end; ) LockSupport.parkNanos(2_000_000);
    }

    static void startWaiter(String name, long nanos) {
        Thread waiter = new Thread(() -> {
            while (true) {
                for (int i = 0; i < 3; i++) first(nanos);
                second(nanos);
            }
        }, name);
        waiter.setDaemon(true);
        waiter.start();
    }

    public static void main(String[] args) throws Exception {
        ScheduledExecutorService scheduler = Executors.newSingleThreadScheduledExecutor(task -> new Thread(task, "scheduler"));
        scheduler.scheduleWithFixedDelay(() -> {}, 0, 100, TimeUnit.MILLISECONDS);
        startWaiter("long-waiter", 20_000_000);
        startWaiter("short-waiter", 1_000_000);
        System.out.println("ready");
        System.in.read();
        scheduler.submit(Resting::slowJob).get();
        System.out.println("done");
        while (System.in.read() >= 0) {}
        Runtime.getRuntime().halt(0);
    }
}
