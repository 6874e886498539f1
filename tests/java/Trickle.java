/** Works for only 3% of its time, so that many copies can run at once. */
public class Trickle {
    public static void main(String[] args) throws Exception {
        Workload.run("worker", new Runnable() {
            public void run() {
                long end = System.nanoTime() + 3_000_000;
                while (System.nanoTime() < end) {
                    Split.round();
                }
                java.util.concurrent.locks.LockSupport.parkNanos(97_000_000);
            }
        });
    }
}
