import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.concurrent.locks.StampedLock;

/** Makes threads wait for locks for known times, beside other threads whose waits are not contention. */
public class Locks {
    static class Inventory {}

    static final Inventory inventory = new Inventory();
    static volatile Object garbage;

    public static void main(String[] args) throws Exception {
        Executors.newFixedThreadPool(2).submit(() -> 0);
        Waits.repeat("on-latch", () -> { new CountDownLatch(1).await(); return 0; });
        Waits.repeat("on-condition", () -> { Lock lock = new ReentrantLock(); lock.lock(); lock.newCondition().await(); return 0; });
        Waits.repeat("in-wait", () -> { Object bell = new Object(); synchronized (bell) { bell.wait(20); } return 0; });
        switch (args[0]) {
            case "kinds": kinds(); break;
            case "queue": queue(); break;
            case "impatient": impatient(); break;
            case "notified": notified(); break;
            case "moving": moving(); break;
            case "stuck": stuck(); break;
            default: brief();
        }
        // This thread's garbage makes the collector move the locks.
        Workload.run("litterer", () -> {
            garbage = new byte[200_000];
            LockSupport.parkNanos(10_000_000);
        });
    }

    /** Each cycle has 200 ms of waiting: 60 and 20 for the monitor, and 50, 30, 25 and 15 for the other locks. */
    static void kinds() {
        ReentrantLock reentrant = new ReentrantLock();
        ReentrantReadWriteLock readWrite = new ReentrantReadWriteLock();
        StampedLock stamped = new StampedLock();
        Semaphore semaphore = new Semaphore(1);
        SynchronousQueue<Callable<?>> turns = new SynchronousQueue<>();
        Waits.repeat("waiter", () -> turns.take().call());
        Waits.repeat("holder", () -> {
            restock(turns);
            recount(turns);
            hold(turns, reentrant, reentrant, 50);
            hold(turns, readWrite.writeLock(), readWrite.readLock(), 30);
            hold(turns, stamped.asWriteLock(), stamped.asWriteLock(), 25);
            return ration(turns, semaphore);
        });
    }

    static int buy() {
        synchronized (inventory) {
            return 0;
        }
    }

    static void restock(SynchronousQueue<Callable<?>> turns) throws Exception {
        synchronized (inventory) {
            turns.put(Locks::buy);
            Thread.sleep(60);
        }
        turns.put(() -> 0);
    }

    static void recount(SynchronousQueue<Callable<?>> turns) throws Exception {
        synchronized (inventory) {
            turns.put(Locks::buy);
            Thread.sleep(20);
        }
        turns.put(() -> 0);
    }

    static void hold(SynchronousQueue<Callable<?>> turns, Lock own, Lock other, int millis) throws Exception {
        own.lock();
        turns.put(() -> { other.lock(); other.unlock(); return 0; });
        Thread.sleep(millis);
        own.unlock();
    }

    static int ration(SynchronousQueue<Callable<?>> turns, Semaphore semaphore) throws Exception {
        semaphore.acquire();
        turns.put(() -> { semaphore.acquire(); semaphore.release(); return 0; });
        Thread.sleep(15);
        semaphore.release();
        turns.put(() -> 0);
        return 0;
    }

    /** Eight threads take turns, and half of them keep the lock three times as long. */
    static void queue() {
        ReentrantLock fair = new ReentrantLock(true);
        for (int i = 0; i < 4; i++) {
            Waits.repeat("slow-" + i, () -> slowly(fair, () -> { Thread.sleep(15); return 0; }));
            Waits.repeat("quick-" + i, () -> quickly(fair, () -> { Thread.sleep(5); return 0; }));
        }
    }

    /** Two threads take turns, thousands of times a second. One keeps the lock three times as long. */
    static void brief() {
        ReentrantLock fair = new ReentrantLock(true);
        Waits.repeat("slow", () -> slowly(fair, () -> { Waits.spinUntil(System.nanoTime() + 900_000); return 0; }));
        Waits.repeat("quick", () -> quickly(fair, () -> { Waits.spinUntil(System.nanoTime() + 300_000); return 0; }));
    }

    /** Three threads give up many times while one holds the lock, and each wakes the next as it does. */
    static void impatient() {
        ReentrantLock fair = new ReentrantLock(true);
        Waits.repeat("holder", () -> slowly(fair, () -> { Thread.sleep(200); return 0; }));
        for (int i = 0; i < 3; i++) {
            int millis = 30 + 7 * i;
            Waits.repeat("impatient-" + i, () -> {
                if (fair.tryLock(millis, TimeUnit.MILLISECONDS)) fair.unlock();
                return 0;
            });
        }
    }

    /**
     * Two threads are notified, and then cannot go on for 240 ms of each 300, because their notifier
     * keeps the lock. A third is notified by a thread that lets go at once.
     */
    static void notified() {
        Waits.repeat("notified", () -> { synchronized (inventory) { inventory.wait(); } return 0; });
        Waits.repeat("notifier", () -> { Thread.sleep(60); return announce(inventory, 240); });
        Object bell = new Object();
        Waits.repeat("rung", () -> { synchronized (bell) { bell.wait(); } return 0; });
        Waits.repeat("ringer", () -> { Thread.sleep(50); synchronized (bell) { bell.notify(); } return 0; });
        ReentrantLock lock = new ReentrantLock();
        Condition stocked = lock.newCondition();
        Waits.repeat("signalled", () -> with(lock, () -> { stocked.await(); return 0; }));
        Waits.repeat("signaller", () -> {
            Thread.sleep(60);
            return slowly(lock, () -> { stocked.signal(); Thread.sleep(240); return 0; });
        });
    }

    static int announce(Object monitor, int millis) throws Exception {
        synchronized (monitor) {
            monitor.notifyAll();
            Thread.sleep(millis);
        }
        return 0;
    }

    /** Each pair of threads has a new lock for each turn, which collections move while one waits. */
    static void moving() {
        for (int pair = 0; pair < 8; pair++) {
            int millis = 40 + 23 * pair;
            SynchronousQueue<Callable<?>> turns = new SynchronousQueue<>();
            Waits.repeat("waiter-" + pair, () -> turns.take().call());
            Waits.repeat("holder-" + pair, () -> {
                ReentrantLock lock = new ReentrantLock();
                hold(turns, lock, lock, millis);
                return 0;
            });
        }
        Waits.repeat("collecting", () -> { Thread.sleep(15); System.gc(); return 0; });
    }

    /** The holder keeps running, and never releases the monitor. */
    static void stuck() throws Exception {
        CountDownLatch held = new CountDownLatch(1);
        Waits.repeat("hog", () -> hog(held));
        held.await();
        Waits.repeat("waiter", Locks::buy);
    }

    static int hog(CountDownLatch held) {
        synchronized (inventory) {
            held.countDown();
            while (true) Waits.spinUntil(System.nanoTime() + 1_000_000);
        }
    }

    static Object slowly(Lock lock, Callable<?> task) throws Exception {
        return with(lock, task);
    }

    static Object quickly(Lock lock, Callable<?> task) throws Exception {
        return with(lock, task);
    }

    static Object with(Lock lock, Callable<?> task) throws Exception {
        lock.lock();
        try {
            return task.call();
        } finally {
            lock.unlock();
        }
    }
}
