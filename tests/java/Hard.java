import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.zip.CRC32;

/** Runs a small loop that keeps a thread in code that is hard to unwind. The argument names the loop's class. */
public class Hard {
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        Runnable task = (Runnable) Class.forName(args[0]).getConstructor().newInstance();
        // Linking takes millions of instructions, and a method handle is linked anew at its 128th
        // call. A warm-up by the clock would not get past that on a slow machine.
        for (int i = 0; i < 200; i++) {
            task.run();
        }
        Workload.run("worker", task);
    }

    /** Spends its time in prologues and epilogues. If `odd` is never compiled, it runs adapters too. */
    public static class Calls implements Runnable {
        public void run() {
            sink = even(6, sink);
        }

        static long even(int depth, long x) {
            return depth == 0 ? x + 1 : odd(depth - 1, x, 1, 2, 3, 4, 5, 6.0) + even(depth - 1, x);
        }

        static long odd(int depth, long x, int a, int b, int c, int d, int e, double f) {
            long local = x + a + b + c + d + e;
            return depth == 0 ? local + (long) f : even(depth - 1, local);
        }
    }

    /** Runs vtable and itable stubs, and the search for a secondary supertype. */
    public static class Megamorphic implements Runnable {
        interface Sized {
            int size();
        }

        abstract static class Shape implements Sized {
            abstract int sides();
        }

        static class A extends Shape implements Cloneable {
            public int size() { return 1; }
            int sides() { return 3; }
        }

        static class B extends Shape {
            public int size() { return 2; }
            int sides() { return 4; }
        }

        static class C extends Shape {
            public int size() { return 3; }
            int sides() { return 5; }
        }

        final Shape[] shapes = {new A(), new B(), new C()};
        final Sized[] sized = shapes;

        public void run() {
            for (int i = 0; i < shapes.length; i++) {
                sink += shapes[i].sides() + sized[i].size() + (shapes[i] instanceof Cloneable ? 1 : 0);
            }
        }
    }

    /** Makes calls through reflection, and through method handles that are not constants. */
    public static final class Handles implements Runnable {
        final MethodHandle[] handles;
        final Method reflected = Handles.class.getDeclaredMethod("twice", long.class);

        public Handles() throws Exception {
            MethodHandles.Lookup lookup = MethodHandles.lookup();
            MethodType type = MethodType.methodType(long.class, long.class);
            MethodHandle twice = lookup.findStatic(Handles.class, "twice", type);
            MethodHandle next = lookup.findVirtual(Handles.class, "next", type).bindTo(this);
            handles = new MethodHandle[] {twice, next, MethodHandles.filterArguments(twice, 0, next)};
        }

        public void run() {
            try {
                for (MethodHandle handle : handles) {
                    sink = (long) handle.invokeExact(sink & 0xff);
                }
                sink = (Long) reflected.invoke(null, sink & 0xf);
            } catch (Throwable e) {
                throw new IllegalStateException(e);
            }
        }

        static long twice(long x) { return 2 * x; }

        long next(long x) { return x + 1; }
    }

    /** Runs the stubs for copies, checksums and mathematics, and makes leaf calls down to the vDSO. */
    public static class Intrinsics implements Runnable {
        final byte[] from = new byte[700];
        final byte[] to = new byte[700];
        final Object[] objects = new Object[40];
        final String[] strings = new String[40];
        final CRC32 crc = new CRC32();
        final MessageDigest digest = MessageDigest.getInstance("SHA-256");
        int length = 690;
        double huge = 1e300;

        public Intrinsics() throws Exception {}

        public void run() {
            System.arraycopy(from, 0, to, 1, length);
            System.arraycopy(objects, 0, strings, 0, length & 31);
            Arrays.fill(from, 0, length & 127, (byte) sink);
            crc.update(from, 0, length);
            digest.update(from, 0, length & 63);
            double x = (sink & 7) + 0.5;
            sink += (long) (Math.pow(x, 1.5) + Math.sin(x) + Math.exp(x) + Math.log(x) + x % 1.25);
            sink += (int) huge + System.nanoTime();
        }
    }

    /** Allocates, and loads and stores references in an old array, which runs the collector's barriers. */
    public static class Barriers implements Runnable {
        static class Node {
            Node next;
            long[] payload = new long[6];
        }

        final Node[] nodes = new Node[1 << 18];
        int index;

        public void run() {
            index = index * 1103515245 + 12345;
            Node node = new Node();
            Node old = nodes[index >>> 14];
            nodes[index >>> 14] = node;
            if (old != null) {
                node.next = nodes[index >>> 6 & nodes.length - 1];
                old.next = null;
            }
        }
    }

    /** Throws exceptions across frames, and runs null checks that fault. */
    public static class Throwing implements Runnable {
        final RuntimeException reused = new IllegalStateException();
        int[] nothing;

        public void run() {
            try {
                through(3);
            } catch (IllegalStateException e) {
                sink++;
            }
            try {
                sink += length();
            } catch (NullPointerException e) {
                sink++;
            }
        }

        void through(int depth) {
            if (depth == 0) {
                throw reused;
            }
            synchronized (this) {
                through(depth - 1);
            }
        }

        int length() {
            return nothing.length;
        }
    }

    /** Keeps its thread stopping at safepoint polls, and contending for a monitor. */
    public static final class Safepoints implements Runnable {
        volatile int runs;

        public Safepoints() {
            Thread stopper = new Thread(() -> {
                while (true) {
                    synchronized (this) {
                        Thread.getAllStackTraces();
                    }
                    // A worker that is being single-stepped would otherwise never get anywhere.
                    for (int seen = runs; runs == seen; ) {
                        Thread.yield();
                    }
                }
            }, "stopper");
            stopper.setDaemon(true);
            stopper.start();
        }

        public void run() {
            for (long i = 0; i < 8; i++) {
                sink += i;
            }
            if ((sink & 0x3f00) == 0) {
                synchronized (this) {
                    sink = Calls.even(3, sink);
                }
            }
            runs++;
        }
    }

    /** Loads a class anew for each run, which initialises it and throws compiled code away. */
    public static class Loading implements Runnable {
        int count;

        public void run() {
            Runnable fresh = Generated.define(count++, 300);
            for (int i = 0; i < 300; i++) {
                fresh.run();
            }
        }
    }
}
