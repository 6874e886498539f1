import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/**
 * A small HTTP service with no tracing, whose requests wait for a supplier, a scanner's pipe, an executor or a CPU. Its
 * arguments are the supplier's port and the pipe's path.
 */
public class Warehouse {
    private static final ExecutorService MAILER = Executors.newSingleThreadExecutor(task -> new Thread(task, "mailer"));
    private static int supplierPort;
    private static String scanner;
    private static volatile long counted;

    static void askSupplier() throws Exception {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), supplierPort)) {
            socket.getOutputStream().write('?');
            socket.getInputStream().read();
        }
    }

    static void scanLabel() throws Exception {
        try (InputStream in = new FileInputStream(scanner)) {
            in.read();
        }
    }

    static Void sendNewsletter() throws InterruptedException {
        Thread.sleep(700);
        return null;
    }

    static Void sendConfirmation() throws InterruptedException {
        Thread.sleep(30);
        return null;
    }

    static void countStock() {
        for (long end = System.nanoTime() + 800_000_000; System.nanoTime() < end; ) {
            for (int i = 0; i < 10_000; i++) counted += i;
        }
    }

    static void serve(Socket client) {
        try (Socket socket = client) {
            BufferedReader in = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
            String path = in.readLine().split(" ")[1];
            while (!in.readLine().isEmpty()) {}
            if (path.equals("/stock")) askSupplier();
            if (path.equals("/label")) scanLabel();
            if (path.equals("/newsletter")) MAILER.submit(Warehouse::sendNewsletter).get();
            if (path.equals("/confirm")) MAILER.submit(Warehouse::sendConfirmation).get();
            if (path.equals("/count")) countStock();
            socket.getOutputStream().write("HTTP/1.0 200 OK\r\n\r\n".getBytes(StandardCharsets.UTF_8));
        } catch (Exception e) {
            e.printStackTrace();
        }
    }

    public static void main(String[] args) throws Exception {
        supplierPort = Integer.parseInt(args[0]);
        scanner = args[1];
        ServerSocket server = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
        ExecutorService workers = Executors.newFixedThreadPool(8);
        workers.submit(() -> {
            while (true) {
                Socket client = server.accept();
                workers.execute(() -> serve(client));
            }
        });
        System.out.println("port " + server.getLocalPort());
        while (System.in.read() >= 0) {}
        Runtime.getRuntime().halt(0);
    }
}
