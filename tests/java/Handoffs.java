import java.util.concurrent.locks.LockSupport;

/** Wakes a thread as soon as it has parked, so that it switches as often as the kernel can. */
public class Handoffs {
    public static void main(String[] args) throws Exception {
        Thread parker = new Thread(() -> {
            while (true) LockSupport.park();
        }, "parker");
        parker.start();
        Workload.run("waker", () -> {
            long end = System.nanoTime() + 10_000;
            Waits.spinUntil(end);
            LockSupport.unpark(parker);
        });
    }
}
