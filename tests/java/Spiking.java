import java.util.concurrent.locks.LockSupport;

/** Works, allocates and sleeps steadily. For each byte of input, it has a CPU spike of 200 ms, and prints its start and end. */
public class Spiking {
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        for (int number = 1; number <= 2; number++) {
            Thread worker = new Thread(Spiking::steadily, "pool-" + number);
            worker.setDaemon(true);
            worker.start();
        }
        spike(100);
        System.out.println("ready");
        while (System.in.read() >= 0) {
            long start = System.currentTimeMillis();
            spike(200);
            System.out.println("spiked " + start + " " + (System.currentTimeMillis() + 1));
        }
    }

    static void steadily() {
        while (true) {
            work(1);
            for (int i = 0; i < 256; i++) sink = new byte[4096 - 16];
            LockSupport.parkNanos(9_000_000);
        }
    }

    static void spike(int millis) {
        work(millis);
    }

    static void work(int millis) {
        long end = System.nanoTime() + millis * 1_000_000L;
        while (System.nanoTime() < end) Split.round();
    }
}
