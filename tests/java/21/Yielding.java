/** Runs unnamed virtual threads that do little but freeze and thaw their frames, at every depth. */
public class Yielding {
    static volatile Object garbage;

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < 20; i++) {
            int depth = 10 * i;
            Thread.startVirtualThread(() -> {
                while (true) down(depth);
            });
        }
        Thread.sleep(Long.getLong("warmup", 300));
        Workload.readyUntilInputCloses();
    }

    static void down(int left) {
        if (left % 16 == 0) Thread.yield();
        if (left > 0) further(left, 1, 2, 3, 4, 5, 6, 7);
        garbage = new long[16];
    }

    /** Takes so many arguments that some are passed on the stack. */
    static void further(int left, long a, long b, long c, long d, long e, long f, long g) {
        down(left - 1);
        if (left % 23 == 0) Thread.yield();
    }
}
