import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;

/**
 * A small HTTP service with no framework and no tracing. /reload holds the lock that /pay needs, and /export takes the
 * only printer from /receipt. Its arguments are an address and a port, and by default it takes any port on loopback.
 */
public class Checkout {
    private static final long TROUBLE_MILLIS = Long.getLong("millis", 900);
    private static final Semaphore PRINTER = new Semaphore(1);

    static final class Prices {
        synchronized String lookUp() {
            return "4.20";
        }

        synchronized String reloadAll() throws InterruptedException {
            Thread.sleep(TROUBLE_MILLIS);
            return "reloaded";
        }
    }

    private static final Prices PRICES = new Prices();

    static String printReceipt() throws InterruptedException {
        PRINTER.acquire();
        PRINTER.release();
        return "printed";
    }

    static String printAllOrders() throws InterruptedException {
        PRINTER.acquire();
        try {
            Thread.sleep(TROUBLE_MILLIS);
        } finally {
            PRINTER.release();
        }
        return "exported";
    }

    static void serve(Socket client) {
        try (Socket socket = client) {
            BufferedReader in = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
            String path = in.readLine().split(" ")[1];
            while (!in.readLine().isEmpty()) {}
            String body = path.equals("/pay") ? PRICES.lookUp()
                    : path.equals("/reload") ? PRICES.reloadAll()
                    : path.equals("/export") ? printAllOrders()
                    : printReceipt();
            socket.getOutputStream().write(("HTTP/1.0 200 OK\r\n\r\n" + body).getBytes(StandardCharsets.UTF_8));
        } catch (Exception e) {
            e.printStackTrace();
        }
    }

    public static void main(String[] args) throws Exception {
        ServerSocket server = args.length == 0
                ? new ServerSocket(0, 50, InetAddress.getLoopbackAddress())
                : new ServerSocket(Integer.parseInt(args[1]), 50, InetAddress.getByName(args[0]));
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
