import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import java.util.concurrent.ThreadLocalRandom;

/** For each byte of input, allocates about 2 GB, three quarters of it at one site, and prints the JVM's count of the bytes. */
public class Allocating {
    static final ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    /** The small objects are this many times smaller, and as many times more frequent. */
    static final int PIECES = Integer.getInteger("pieces", 1);
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        int bytes = Integer.parseInt(args[0]);
        long total = Long.getLong("total", 2_000_000_000L);
        allocate(bytes, total / 4);
        System.out.println("ready");
        while (System.in.read() >= 0) {
            long before = allocated();
            allocate(bytes, total);
            System.out.println("allocated " + (allocated() - before));
        }
    }

    @SuppressWarnings("deprecation")
    static long allocated() {
        return threads.getThreadAllocatedBytes(Thread.currentThread().getId());
    }

    static void allocate(int bytes, long total) {
        for (long left = total / (4L * bytes) * (1 + PIECES); left > 0; left--) {
            if (ThreadLocalRandom.current().nextInt(1 + PIECES) == 0) threeQuarters(3 * bytes);
            else oneQuarter(bytes / PIECES);
        }
    }

    static void threeQuarters(int bytes) {
        sink = new byte[bytes - 16];
    }

    static void oneQuarter(int bytes) {
        sink = new String[(bytes - 16) / 4];
    }
}
