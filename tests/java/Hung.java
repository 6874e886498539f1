import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** Keeps a thread stuck in each kind of wait, with two deadlocks and one thread that spins. */
public class Hung {
    static final Object monitor = new Object(), left = new Left(), right = new Right(), bell = new Object(), gate = new Object();
    static final ReentrantLock lock = new ReentrantLock(), crossed = new ReentrantLock();
    static final CountDownLatch holding = new CountDownLatch(1), tangled = new CountDownLatch(4);
    static final List<Thread> threads = new ArrayList<>();
    static volatile Thread toWake;
    static volatile long rounds;

    static class Left {}

    static class Right {}

    public static void main(String[] args) throws Exception {
        start("holder", Hung::hold);
        holding.await();
        start("blocked", () -> { synchronized (monitor) { return 0; } });
        start("blocked-on-class", Hung::enterClass);
        start("parked", () -> { lock.lock(); return 0; });
        start("waiting", () -> { synchronized (bell) { bell.wait(); return 0; } });
        start("waiting-a-while", () -> { synchronized (bell) { bell.wait(1L << 40); return 0; } });
        start("reflecting", () -> Hung.class.getDeclaredMethod("sleep").invoke(null));
        start("left-first", () -> tangle(left, () -> { synchronized (right) { return 0; } }));
        start("right-first", () -> tangle(right, () -> { synchronized (left) { return 0; } }));
        start("monitor-first", () -> tangle(gate, () -> { crossed.lock(); return 0; }));
        start("lock-first", () -> { crossed.lock(); return tangle(new Object(), () -> { synchronized (gate) { return 0; } }); });
        start("compiled", () -> { toWake = Thread.currentThread(); while (true) outer(); });
        while (rounds < 500000) Thread.sleep(10);
        Thread.sleep(200);
        toWake = Thread.currentThread();
        for (Thread thread : threads) {
            while (thread.getState() == Thread.State.RUNNABLE) Thread.sleep(10);
        }
        Workload.run("spinning\n\u001b[2J线程", Split::round);
    }

    static void start(String name, Callable<?> task) {
        Thread thread = new Thread(() -> {
            try {
                task.call();
            } catch (Exception e) {
                throw new IllegalStateException(e);
            }
        }, name);
        threads.add(thread);
        thread.start();
    }

    static synchronized int hold() throws Exception {
        synchronized (monitor) {
            lock.lock();
            holding.countDown();
            return sleep();
        }
    }

    static synchronized int enterClass() {
        return 0;
    }

    static int sleep() throws Exception {
        Thread.sleep(1L << 40);
        return 0;
    }

    static Object tangle(Object first, Callable<?> then) throws Exception {
        synchronized (first) {
            tangled.countDown();
            tangled.await();
            return then.call();
        }
    }

    static void outer() {
        inner();
    }

    /** This method takes no new branch when it finally blocks, so it is not deoptimized and stays compiled. */
    static void inner() {
        rounds++;
        LockSupport.unpark(toWake);
        LockSupport.park(monitor);
    }
}
