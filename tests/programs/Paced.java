import java.util.concurrent.Semaphore;

/** Switches threads or allocates a KiB, with as much work in between as gives the asked rate. */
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
