import java.io.FileInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;

/** Spends its time in the kernel. */
public class SystemCalls {
    public static void main(String[] args) throws Exception {
        FileInputStream random = new FileInputStream("/dev/urandom");
        byte[] buffer = new byte[8000];
        Workload.run("reader", () -> read(random, buffer));
    }

    static void read(FileInputStream from, byte[] buffer) {
        try {
            Split.sink += from.read(buffer);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
