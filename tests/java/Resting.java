import java.util.concurrent.Callable;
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

    /** Returns how long the job has really taken, which is longer on a crowded machine. */
    static long slowJob() {
        long start = System.nanoTime();
        while (System.nanoTime() - start < 400_000_000) LockSupport.parkNanos(2_000_000);
        return System.nanoTime() - start;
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
        // A first job loads the classes, which would otherwise add to the job's time unseen by its clock.
        Callable<Long> job = Resting::slowJob;
        scheduler.submit(job).get();
        System.out.println("ready");
        System.in.read();
        long nanos = scheduler.submit(job).get();
        System.out.println("done " + nanos);
        while (System.in.read() >= 0) {}
        Runtime.getRuntime().halt(0);
    }
}
