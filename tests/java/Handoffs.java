import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;

/** Wakes a thread at random intervals of about 10 microseconds, so that it switches all the time. */
public class Handoffs {
    public static void main(String[] args) throws Exception {
        Thread parker = new Thread(() -> {
            while (true) LockSupport.park();
        }, "parker");
        parker.start();
        Workload.run("waker", () -> {
            Waits.spinUntil(System.nanoTime() + ThreadLocalRandom.current().nextInt(5_000, 15_000));
            LockSupport.unpark(parker);
        });
    }
}
