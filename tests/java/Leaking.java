import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;

/**
 * For each byte of input, allocates arrays of the given size and keeps a thirtieth for good. A tenth
 * stays in use for a moment, and the rest is garbage at once. Then it prints the bytes that it has kept.
 */
public class Leaking {
    static final List<byte[]> leaked = new ArrayList<>(1 << 20);
    static final Object[] RECENT = new Object[Integer.getInteger("recent", 300)];
    /** The most bytes that are kept. If they nearly fill the heap, evacuations fail and full collections follow. */
    static final long LIMIT = Long.getLong("limit", Long.MAX_VALUE);
    static int next;
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        int bytes = Integer.parseInt(args[0]);
        System.out.println("ready");
        while (System.in.read() >= 0) {
            long kept = 0;
            for (long left = Long.getLong("total", 4_000_000_000L) / bytes; left > 0; left--) {
                int lot = ThreadLocalRandom.current().nextInt(30);
                if (lot == 0) kept += leak(bytes);
                else if (lot < 4) use(bytes);
                else churn(bytes);
                if (left % (1 + 4_000_000 / bytes) == 0) Thread.sleep(1);
                if (leaked.size() * (long) bytes > LIMIT) leaked.clear();
            }
            System.out.println("kept " + kept);
        }
    }

    static int leak(int bytes) {
        leaked.add(new byte[bytes - 16]);
        return bytes;
    }

    static void use(int bytes) {
        RECENT[next++ % RECENT.length] = new long[bytes / 8 - 2];
    }

    static void churn(int bytes) {
        sink = new int[bytes / 4 - 4];
    }
}
