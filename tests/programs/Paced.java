import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;

/** Switches threads or allocates a KiB over and over, with enough work in between to give the rate in the second argument.
 * With "sleeps" it only works, while other threads end as many long waits a second as the third argument says. */
public class Paced {
    static volatile int work = 500;
    static volatile long done;
    static volatile Object garbage;
    static long sink = 1;

    public static void main(String[] args) throws Exception {
        if (args[0].equals("switches")) {
            Semaphore first = new Semaphore(1), second = new Semaphore(0);
            repeat(() -> takeTurn(first, second));
            repeat(() -> takeTurn(second, first));
        } else if (args[0].equals("sleeps")) {
            for (int i = Integer.parseInt(args[2]) / 50; i > 0; i--) repeat(() -> LockSupport.parkNanos(20_000_000));
            repeat(Paced::work);
        } else {
            repeat(() -> {
                for (int i = 0; i < 8; i++) garbage = new byte[112];
                work();
            });
        }
        Controlled.report = argument -> done;
        for (int i = 0; i < 20; i++) {
            long before = done;
            Thread.sleep(200);
            work = Math.max(1, (int) (work * 5.0 * (done - before) / Double.parseDouble(args[1])));
        }
        Workload.readyUntilInputCloses();
    }

    static void repeat(Runnable task) {
        Thread.ofPlatform().start(() -> {
            while (true) task.run();
        });
    }

    static void takeTurn(Semaphore own, Semaphore other) {
        own.acquireUninterruptibly();
        work();
        other.release();
    }

    static void work() {
        for (int i = work; i > 0; i--) sink = sink * 31 + (sink >>> 9);
        done++;
    }
}
