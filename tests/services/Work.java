package example;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URI;

/** The work that every service can be asked to do, for a given number of milliseconds. */
public final class Work {
    /** The address of the downstream server, which answers /delay/N after N milliseconds. */
    public static final String SUPPLIER = System.getProperty("supplier");

    private static volatile long sum;

    private Work() {}

    public static String compute(int millis) {
        for (long end = System.nanoTime() + millis * 1_000_000L; System.nanoTime() < end; ) {
            for (int i = 0; i < 10_000; i++) sum += i;
        }
        return "computed";
    }

    public static String sleep(int millis) {
        try {
            Thread.sleep(millis);
            return "slept";
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Calls the downstream server, and reads its answer on this thread. */
    public static String call(int millis) {
        try (InputStream answer = delay(millis).toURL().openStream()) {
            return new String(answer.readAllBytes());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    public static URI delay(int millis) {
        return URI.create(SUPPLIER + "/delay/" + millis);
    }
}
