package example.incidents;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.logging.Level;
import java.util.logging.Logger;
import java.util.logging.SimpleFormatter;
import java.util.logging.StreamHandler;

/** Incidents around a slow file and full pipes. */
final class Receipts {
    /** This is more than a pipe holds. */
    private static final int PIPE_BYTES = 100_000;
    private static final Logger LOG = Logger.getLogger("receipts");

    static {
        LOG.setUseParentHandlers(false);
        LOG.setLevel(Level.INFO);
    }

    private Receipts() {}

    /** The test gives the path of a file that takes a kilobyte in each millisecond. */
    static void archive(int millis) throws IOException {
        try (OutputStream file = new FileOutputStream(System.getProperty("archive"))) {
            for (int written = 0; written < millis; written += 100) file.write(new byte[100_000]);
        }
    }

    static void print(int millis) throws IOException {
        try (OutputStream printer = lateReader(millis)) {
            printer.write(new byte[PIPE_BYTES]);
        }
    }

    static void logOrder() {
        LOG.info("An order has arrived.");
    }

    /** Blocks within the log's handler, which has a lock. */
    static void logEverything(int millis) throws IOException {
        StreamHandler handler = new StreamHandler(lateReader(millis), new SimpleFormatter());
        LOG.addHandler(handler);
        LOG.info("x".repeat(PIPE_BYTES));
        LOG.removeHandler(handler);
    }

    /** Returns a pipe to a process that begins to read it after `millis`. */
    private static OutputStream lateReader(int millis) throws IOException {
        return new ProcessBuilder("sh", "-c", "sleep " + millis / 1e3 + "; cat >/dev/null").start().getOutputStream();
    }
}
