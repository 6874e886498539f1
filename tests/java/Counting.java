import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** For each byte of input, writes 400,000 times and touches 40,000 new pages. Three quarters of each are in one method. */
public class Counting {
    static final List<ByteBuffer> buffers = new ArrayList<>();
    static OutputStream nowhere;

    public static void main(String[] args) throws Exception {
        nowhere = new FileOutputStream("/dev/null");
        System.out.println("ready");
        while (System.in.read() >= 0) {
            for (int turn = 0; turn < 1000; turn++) {
                threeQuarters();
                oneQuarter();
                Thread.sleep(1);
            }
            System.out.println("done ");
        }
    }

    static void work(int amount) throws IOException {
        for (int i = 0; i < 100 * amount; i++) nowhere.write(0);
        buffers.add(ByteBuffer.allocateDirect(10 * amount * 4096));
    }

    static void threeQuarters() throws IOException {
        work(3);
    }

    static void oneQuarter() throws IOException {
        work(1);
    }
}
