import java.nio.ByteBuffer;
import java.nio.channels.Pipe;
import java.util.concurrent.Callable;
import java.util.concurrent.locks.LockSupport;

/** Keeps one thread in each kind of wait. */
public class Waits {
    static final Object monitor = new Object();
    static volatile long sink;
    static volatile boolean isHeld;
    static long overshoot;

    public static void main(String[] args) throws Exception {
        Pipe pipe = Pipe.open();
        repeat("never-wakes", () -> { LockSupport.park(); return 0; });
        repeat("half-asleep", Waits::halfAsleep);
        repeat("holder", Waits::hold);
        repeat("contender", Waits::contend);
        repeat("writer", () -> { Thread.sleep(15); return pipe.sink().write(ByteBuffer.allocate(1)); });
        repeat("reader", () -> pipe.source().read(ByteBuffer.allocate(1)));
        Workload.run("restless", () -> {
            for (int i = 0; i < 3; i++) often();
            rarely();
        });
    }

    static void repeat(String name, Callable<?> task) {
        new Thread(() -> {
            try {
                while (true) task.call();
            } catch (Exception e) {
                throw new IllegalStateException(e);
            }
        }, name).start();
    }

    static int halfAsleep() throws Exception {
        long began = System.nanoTime();
        Thread.sleep(23);
        long end = 2 * System.nanoTime() - began - overshoot;
        spinUntil(end);
        // A thread that is preempted spins for too long, and makes up for it next time.
        overshoot = System.nanoTime() - end;
        return 0;
    }

    static void spinUntil(long end) {
        while (System.nanoTime() < end) sink++;
    }

    static int hold() throws Exception {
        synchronized (monitor) {
            isHeld = true;
            Thread.sleep(150);
            isHeld = false;
        }
        Thread.sleep(1);
        return 0;
    }

    static int contend() {
        // A sleep here would take a share that depends on how busy the machine is.
        while (!isHeld) sink++;
        synchronized (monitor) {
            sink++;
        }
        return 0;
    }

    static void often() {
        LockSupport.parkNanos(200_000);
    }

    static void rarely() {
        LockSupport.parkNanos(200_000);
    }
}
