package example.incidents;

import example.Work;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.regex.Pattern;

/** Incidents around a lock, a semaphore, a static initialiser and a regular expression. */
final class Prices {
    private static final Map<String, String> CACHE = new HashMap<>();
    private static final Semaphore RENDERERS = new Semaphore(2);
    private static final Pattern COUPON = Pattern.compile("(.*a){12}");

    private static volatile int taxMillis;

    private Prices() {}

    /** A call to another server could deadlock here, once waiting virtual threads have pinned every platform thread. */
    private static final class Taxes {
        static final String RATES = Work.sleep(taxMillis);
    }

    static synchronized String lookUp() {
        return CACHE.get("teapot");
    }

    static synchronized void reload(int millis) {
        CACHE.put("teapot", Work.call(millis));
    }

    static void render() {
        RENDERERS.acquireUninterruptibly();
        RENDERERS.release();
    }

    static void renderAll(int millis) {
        RENDERERS.acquireUninterruptibly();
        try {
            Work.call(millis);
        } finally {
            RENDERERS.release();
        }
    }

    /** A class is initialised only once, so the short calls that warm a service up leave it alone. */
    static String addTax(int millis) {
        taxMillis = millis;
        return millis < 100 ? "" : Taxes.RATES;
    }

    static void validateCoupon(int millis) {
        for (long end = System.nanoTime() + millis * 1_000_000L; System.nanoTime() < end; ) {
            COUPON.matcher("a".repeat(17) + "!").matches();
        }
    }
}
