import java.util.Random;
import java.util.concurrent.locks.LockSupport;

/**
 * Two sites allocate the same number of bytes, in turns that can fall in step with the TLABs. The
 * arguments are the sizes of their arrays. With -Dshuffled=true, the order of turns is random.
 */
public class InStep {
    static final boolean IS_SHUFFLED = Boolean.getBoolean("shuffled");
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        int small = Integer.parseInt(args[0]), large = Integer.parseInt(args[1]);
        Random random = new Random(1);
        Workload.run("allocating", () -> {
            for (int turn = 0; turn < 1_048_576 / large; turn++) {
                if (IS_SHUFFLED ? random.nextBoolean() : turn % 2 == 0) inPieces(small, large / small);
                else atOnce(large);
            }
            LockSupport.parkNanos(1_000_000);
        });
    }

    static void inPieces(int bytes, int count) {
        for (int i = 0; i < count; i++) sink = new byte[bytes - 16];
    }

    static void atOnce(int bytes) {
        sink = new byte[bytes - 16];
    }
}
