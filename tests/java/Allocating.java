import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import java.util.concurrent.ThreadLocalRandom;

/** For each byte of input, allocates about 2 GB, three quarters at one site, and gives the JVM's count. */
public class Allocating {
    static final ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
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
        for (long left = total / (2 * bytes); left > 0; left--) {
            if (ThreadLocalRandom.current().nextBoolean()) threeQuarters(3 * bytes);
            else oneQuarter(bytes);
        }
    }

    static void threeQuarters(int bytes) {
        sink = new byte[bytes - 16];
    }

    static void oneQuarter(int bytes) {
        sink = new String[(bytes - 16) / 4];
    }
}
