import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Paths;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.locks.LockSupport;

/** Keeps threads in known states. */
public class States {
    static final List<Object> kept = new ArrayList<>();
    static volatile long sink;
    static volatile Object garbage;

    public static void main(String[] args) throws Exception {
        ((ThreadPoolExecutor) Executors.newFixedThreadPool(20)).prestartAllCoreThreads();
        switch (args[0]) {
            case "busy":
                for (int i = Integer.parseInt(args[1]); i > 0; i--) Waits.repeat("busy-" + i, States::spin);
                break;
            case "pauses": pauses(); break;
            case "rare": Waits.repeat("restless", States::rarelyLong); break;
            default: io(args[1]);
        }
        Thread.sleep(300);
        Workload.readyUntilInputCloses();
    }

    static int spin() {
        for (int i = 0; i < 1000; i++) sink++;
        return 0;
    }

    /** The client waits 30 ms for each answer, and then sleeps for 10 ms. The syncer writes to a disk. */
    static void io(String file) throws Exception {
        ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Socket client = new Socket(server.getInetAddress(), server.getLocalPort()), served = server.accept();
        InputStream answers = client.getInputStream();
        Waits.repeat("acceptor", server::accept);
        Waits.repeat("server", () -> {
            served.getInputStream().read();
            Thread.sleep(30);
            served.getOutputStream().write(1);
            return 0;
        });
        Waits.repeat("client", () -> {
            client.getOutputStream().write(1);
            answers.read();
            Thread.sleep(10);
            return 0;
        });
        FileChannel disk = FileChannel.open(Paths.get(file), StandardOpenOption.CREATE, StandardOpenOption.WRITE);
        Waits.repeat("syncer", () -> {
            disk.write(ByteBuffer.allocate(4096), 0);
            disk.force(true);
            return 0;
        });
    }

    static void pauses() {
        for (int i = 0; i < 1_000_000; i++) kept.add(new int[4]);
        Waits.repeat("victim", States::spin);
        Waits.repeat("collecting", () -> {
            Thread.sleep(100);
            System.gc();
            for (int i = 0; i < 400; i++) garbage = new byte[100_000];
            Thread.sleep(20);
            return ManagementFactory.getThreadMXBean().dumpAllThreads(false, false);
        });
    }

    /** Makes one wait of 12 ms among a thousand short ones at the same depth, and prints when it began and ended. */
    static int rarelyLong() {
        for (int i = 0; i < 1000; i++) often();
        long began = System.currentTimeMillis();
        rarely();
        System.out.println("waited " + began + " " + System.currentTimeMillis());
        return 0;
    }

    static void often() {
        LockSupport.parkNanos(20_000);
    }

    static void rarely() {
        LockSupport.parkNanos(12_000_000);
    }
}
