import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.locks.LockSupport;
import java.util.zip.Deflater;
import java.util.zip.Inflater;

/**
 * For each byte of input, gets native memory in the named way, and leaks a tenth of it. Then it prints
 * the bytes that it has leaked. With "storm", it calls malloc and free as fast as it can,
 * and with "timed" it prints the nanoseconds that one such pair of calls takes.
 */
public class NativeLeaks {
    static final int BYTES = Integer.getInteger("bytes", 40_000);
    static final boolean HAS_TRAFFIC = !Boolean.getBoolean("onlyLeaks");
    /** The allocation functions that `leaks.c` can call. */
    static final List<String> IN_C = Arrays.asList("malloc", "calloc", "realloc", "posix_memalign", "mmap");
    static final List<Object> leaked = new ArrayList<>();
    static final BlockingQueue<Long> toFree = new ArrayBlockingQueue<>(16);
    static final byte[] packed = new byte[1000];
    static Object unsafe;
    static Method allocateMemory, freeMemory;

    static native long get(int way, int bytes);

    static native void release(int way, long address, int bytes);

    /** Returns the allocated bytes, by glibc's own count. */
    static native long bytesInUse();

    static native void storm(int pairs);

    static Object acquire(String way) throws Exception {
        switch (way) {
            case "inflater":
                Inflater inflater = new Inflater();
                inflater.setInput(packed);
                // zlib allocates its window only once it has inflated something.
                inflater.inflate(new byte[10]);
                return inflater;
            case "direct": return ByteBuffer.allocateDirect(BYTES);
            case "unsafe": return allocateMemory.invoke(unsafe, (long) BYTES);
            default: return get(IN_C.indexOf(way), BYTES);
        }
    }

    static void leak(String way) throws Exception {
        leaked.add(acquire(way));
    }

    static void tidy(String way) throws Exception {
        Object memory = acquire(way);
        if (way.equals("inflater")) ((Inflater) memory).end();
        else if (way.equals("unsafe")) freeMemory.invoke(unsafe, memory);
        else if (!way.equals("direct")) toFree.put((Long) memory);
    }

    static void findUnsafe() throws Exception {
        Field field = Class.forName("sun.misc.Unsafe").getDeclaredField("theUnsafe");
        field.setAccessible(true);
        unsafe = field.get(null);
        allocateMemory = unsafe.getClass().getMethod("allocateMemory", long.class);
        freeMemory = unsafe.getClass().getMethod("freeMemory", long.class);
    }

    static void prepare(String way) throws Exception {
        System.loadLibrary("leaks");
        if (way.equals("unsafe")) findUnsafe();
        Deflater deflater = new Deflater();
        deflater.setInput(new byte[100_000]);
        deflater.finish();
        deflater.deflate(packed);
        Waits.repeat("freer", () -> {
            release(IN_C.indexOf(way), toFree.take(), BYTES);
            return 0;
        });
    }

    public static void main(String[] args) throws Exception {
        String way = args[0];
        prepare(way);
        if (way.equals("storm")) Workload.run("worker", () -> storm(1000));
        // The JIT and reflection keep memory of their own at first.
        for (int turn = 0; way.equals("unsafe") && turn < 30_000; turn++) tidy(way);
        String peerOptions = System.getProperty("asyncProfiler");
        if (peerOptions != null) Workload.asyncProfiler(peerOptions);
        System.out.println("ready");
        while (System.in.read() >= 0) {
            if (way.equals("timed")) {
                long began = System.nanoTime();
                storm(200_000);
                System.out.println("nanos " + (System.nanoTime() - began) / 200_000);
                continue;
            }
            for (int i = 0; i < 20; i++) Waits.repeat("idle", () -> { LockSupport.park(); return 0; });
            long before = way.equals("inflater") ? bytesInUse() : 0;
            int leaks = Integer.getInteger("leaks", 1000);
            for (int turn = 0; turn < 10 * leaks; turn++) {
                if (turn % 10 == 0) leak(way);
                else if (HAS_TRAFFIC) tidy(way);
                if (turn % (HAS_TRAFFIC ? 10 : 200) == 0) LockSupport.parkNanos(1_000_000);
            }
            // Direct buffers are freed after a collection.
            System.gc();
            Thread.sleep(300);
            System.out.println("leaked " + (way.equals("inflater") ? bytesInUse() - before : (long) leaks * BYTES));
        }
        if (peerOptions != null) Workload.asyncProfiler("stop");
        Runtime.getRuntime().halt(0);
    }
}
