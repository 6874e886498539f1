import java.util.concurrent.locks.LockSupport;

/** A virtual thread parks 200 frames down, and then spins, while another thread makes garbage. */
public class Virtual {
    static final int DEPTH = 200;
    static volatile long sink;
    static volatile Object garbage;

    public static void main(String[] args) throws Exception {
        // The first rounds are brief, so that the whole cycle gets compiled.
        long warm = System.nanoTime() + 200_000_000;
        Thread.ofVirtual().name("virtual-wörker").start(() -> {
            while (true) sink += a(DEPTH, System.nanoTime() < warm ? 0 : 20_000_000);
        });
        Workload.run("litterer", () -> {
            garbage = new byte[100_000];
            LockSupport.parkNanos(200_000);
        });
    }

    static long a(int left, long nanos) {
        // A collection between two parks leaves the frames in two chunks.
        if (left == DEPTH - 99) LockSupport.parkNanos(1000);
        return left == 1 ? parkAndSpin(nanos) : b(left - 1, nanos) + 1;
    }

    static long b(int left, long nanos) {
        return left == 1 ? parkAndSpin(nanos) : c(left - 1, nanos) + 2;
    }

    static long c(int left, long nanos) {
        return left == 1 ? parkAndSpin(nanos) : a(left - 1, nanos) + 3;
    }

    static long parkAndSpin(long nanos) {
        long x = 0;
        for (int i = 0; i < 2; i++) {
            LockSupport.parkNanos(1000);
            x += spin(nanos);
        }
        return x;
    }

    static long spin(long nanos) {
        long x = sink;
        for (long end = System.nanoTime() + nanos; System.nanoTime() < end; ) {
            for (int i = 0; i < 1000; i++) x = x * 31 + (x >>> 9);
        }
        return x;
    }
}
