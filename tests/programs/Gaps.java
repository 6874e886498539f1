import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.concurrent.ThreadLocalRandom;
import javax.tools.ToolProvider;

/** Polls the clock and notes each gap between readings. The arguments are the stack's depth, and the number of distinct methods. */
public class Gaps {
    static final long[] gaps = new long[1 << 20];
    static volatile int count;
    static long pollNanos;

    public static void main(String[] args) throws Exception {
        int depth = Integer.parseInt(args[0]), methods = Integer.parseInt(args[1]);
        Method[] entries = chain(methods).getDeclaredMethods();
        Controlled.report = Gaps::medianOfLongest;
        long warm = System.nanoTime() + 1_500_000_000;
        Runnable poll = Gaps::poll;
        Workload.run("worker", () -> {
            pollNanos = System.nanoTime() < warm ? 0 : 2_000_000;
            int first = methods > depth ? ThreadLocalRandom.current().nextInt(methods) : 0;
            try {
                entries[first].invoke(null, depth, poll);
            } catch (ReflectiveOperationException e) {
                throw new IllegalStateException(e);
            }
        });
    }

    static Class<?> chain(int methods) throws Exception {
        StringBuilder source = new StringBuilder("public class Chain {");
        for (int i = 0; i < methods; i++) {
            source.append("public static int m%d(int left, Runnable leaf) { if (left > 1) return m%d(left - 1, leaf) + 1; leaf.run(); return 0; }\n"
                    .formatted(i, (i + 1) % methods));
        }
        Path file = Files.writeString(Path.of("Chain.java"), source + "}");
        ToolProvider.getSystemJavaCompiler().run(null, null, null, file.toString());
        return Class.forName("Chain", true, new URLClassLoader(new URL[] {Path.of("").toUri().toURL()}));
    }

    static void poll() {
        long last = System.nanoTime();
        for (long end = last + pollNanos; last < end; ) {
            long now = System.nanoTime();
            if (now - last > 500) gaps[count++ % gaps.length] = now - last;
            last = now;
        }
    }

    /** Returns the median of the longest gaps since the last call, in microseconds. Ticks and other interrupts make shorter gaps. */
    static double medianOfLongest(long number) {
        long[] sorted = Arrays.copyOf(gaps, Math.min(count, gaps.length));
        count = 0;
        Arrays.sort(sorted);
        return sorted.length == 0 ? 0 : sorted[(int) Math.max(0, sorted.length - 1 - number / 2)] / 1e3;
    }
}
