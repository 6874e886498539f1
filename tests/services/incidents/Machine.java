package example.incidents;

import example.Work;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.locks.LockSupport;

/** Incidents around the CPUs and the JVM's pauses. */
final class Machine {
    private static final int THREADS_PER_CPU = 4;
    private static final int ENTRIES_PER_MILLI = 30_000;
    private static final int CELLS_PER_MILLI = 40_000;

    private static volatile long sum;

    private Machine() {}

    private record Entry(Entry next) {}

    /** Needs the JVM to run again and again, and takes some 40 ms if it does. */
    static void poll() {
        for (int turn = 0; turn < 20; turn++) Work.sleep(2);
    }

    /** Does a fixed amount of work, which takes a small part of `millis` on a free CPU. */
    static void sign(int millis) {
        long hash = millis;
        for (long round = 0; round < millis * 40_000L; round++) hash = hash * 31 + (hash >>> 7);
        sum = hash;
    }

    private static void compress(int millis) {
        for (long end = System.nanoTime() + millis * 1_000_000L; System.nanoTime() < end; ) {
            for (int i = 0; i < 10_000; i++) sum += i;
        }
    }

    static void compressInParallel(int millis) throws InterruptedException {
        List<Thread> threads = new ArrayList<>();
        while (threads.size() < THREADS_PER_CPU * Runtime.getRuntime().availableProcessors()) {
            threads.add(new Thread(() -> compress(millis), "compressor"));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) thread.join();
    }

    /** Returns a chain of entries, which a collector can only follow one by one. */
    static Entry buildIndex(int millis) {
        Entry index = null;
        for (int count = 0; count < millis * ENTRIES_PER_MILLI; count++) index = new Entry(index);
        return index;
    }

    static boolean freeMemory(int millis) {
        Entry index = buildIndex(millis / 20);
        for (long end = System.nanoTime() + millis * 1_000_000L; System.nanoTime() < end; ) System.gc();
        return index == null;
    }

    /** A copy of an array has no safepoint. Meanwhile a monitor asks for the threads' stacks, which needs one. */
    static void copyTable(int millis) throws InterruptedException {
        Object[] cells = new Object[millis * CELLS_PER_MILLI];
        Arrays.fill(cells, "cell");
        CharSequence[] copy = new CharSequence[cells.length];
        long end = System.nanoTime() + millis * 1_000_000L;
        Thread monitor = new Thread(() -> {
            for (; System.nanoTime() < end; LockSupport.parkNanos(1_000_000)) Thread.getAllStackTraces();
        });
        monitor.start();
        while (System.nanoTime() < end) System.arraycopy(cells, 0, copy, 0, cells.length);
        monitor.join();
    }
}
