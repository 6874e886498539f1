import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Each thread waits for one thing: a port of its own, the named pipe `orders`, or another thread. */
public class Depot {
    static final int MILLIS = 60;

    interface Step {
        void run() throws Exception;
    }

    static void repeat(String name, Step step) {
        new Thread(() -> {
            try {
                while (true) step.run();
            } catch (Exception e) {
                e.printStackTrace();
                System.exit(1);
            }
        }, name).start();
    }

    /** Returns a connection to a server that answers each byte after `millis`, and prints that server's port. */
    static SocketChannel connect(String name, int millis) throws Exception {
        ServerSocket listener = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"));
        SocketChannel channel = SocketChannel.open(listener.getLocalSocketAddress());
        Socket client = listener.accept();
        repeat("supplier", () -> {
            client.getInputStream().read();
            Thread.sleep(millis);
            client.getOutputStream().write(0);
            Thread.sleep(1);
        });
        System.out.println(name + " " + listener.getLocalPort());
        return channel;
    }

    /** A socket with a timeout waits in `poll`, and one without in `read`. */
    static void ask(String name, int millis, int timeout) throws Exception {
        Socket socket = connect(name, millis).socket();
        socket.setSoTimeout(timeout);
        repeat(name, () -> {
            socket.getOutputStream().write(0);
            socket.getInputStream().read();
        });
    }

    static void select() throws Exception {
        SocketChannel channel = connect("selector", MILLIS);
        Selector selector = Selector.open();
        channel.configureBlocking(false).register(selector, SelectionKey.OP_READ);
        repeat("selector", () -> {
            channel.write(ByteBuffer.allocate(1));
            do {
                selector.select();
                selector.selectedKeys().clear();
            } while (channel.read(ByteBuffer.allocate(1)) == 0);
        });
    }

    static void readPipe() throws Exception {
        new ProcessBuilder("mkfifo", "orders").start().waitFor();
        repeat("feeder", () -> {
            try (OutputStream pipe = new FileOutputStream("orders")) {
                for (; ; Thread.sleep(MILLIS)) pipe.write(0);
            }
        });
        InputStream pipe = new FileInputStream("orders");
        repeat("reader", pipe::read);
    }

    public static void main(String[] args) throws Exception {
        ask("plain", MILLIS, 0);
        ask("timed", MILLIS, 600_000);
        ask("hung", 600_000, 0);
        select();
        readPipe();
        ExecutorService helper = Executors.newSingleThreadExecutor(task -> new Thread(task, "helper"));
        repeat("joiner", () -> helper.submit(() -> {
            Thread.sleep(MILLIS);
            return 0;
        }).get());
        System.out.println("ready");
    }
}
