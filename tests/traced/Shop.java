package shop;

import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** A Spring Boot service on loopback, whose requests take as many milliseconds as they are asked to. It knows nothing of tracing. */
@SpringBootApplication
@RestController
public class Shop {
    private static final ExecutorService POOL = Executors.newCachedThreadPool();
    private static final ReentrantLock TILL = new ReentrantLock();
    private static ServerSocket supplier;
    private static volatile CountDownLatch taken = new CountDownLatch(1);
    private static volatile long sum;

    @GetMapping("/price/{millis}")
    public String price(@PathVariable("millis") int millis) {
        for (long end = System.nanoTime() + millis * 1_000_000L; System.nanoTime() < end; ) {
            for (int i = 0; i < 10_000; i++) sum += i;
        }
        return "priced";
    }

    @GetMapping("/stock/{millis}")
    public String stock(@PathVariable("millis") int millis) throws IOException {
        try (Socket socket = new Socket(supplier.getInetAddress(), supplier.getLocalPort())) {
            socket.getOutputStream().write(millis / 10);
            return "stock " + socket.getInputStream().read();
        }
    }

    /** Does what /stock does, but on a pool's thread. */
    @GetMapping("/order/{millis}")
    public String order(@PathVariable("millis") int millis) throws Exception {
        return POOL.submit(() -> stock(millis)).get();
    }

    @GetMapping("/count/{millis}")
    public String count(@PathVariable("millis") int millis) throws InterruptedException {
        TILL.lock();
        taken.countDown();
        Thread.sleep(millis);
        TILL.unlock();
        return "counted";
    }

    /** Waits for the lock that a request to /count holds. */
    @GetMapping("/pay")
    public String pay() throws InterruptedException {
        taken.await();
        TILL.lock();
        taken = new CountDownLatch(1);
        TILL.unlock();
        return "paid";
    }

    private static void supply(Socket accepted) {
        try (Socket socket = accepted; InputStream input = socket.getInputStream()) {
            long end = System.nanoTime() + input.read() * 10_000_000L;
            while (System.nanoTime() < end) LockSupport.parkNanos(end - System.nanoTime());
            socket.getOutputStream().write(1);
        } catch (IOException e) {
            throw new IllegalStateException(e);
        }
    }

    public static void main(String[] args) throws Exception {
        supplier = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
        String[] quiet = {"--server.address=127.0.0.1", "--server.port=0", "--logging.level.root=off"};
        String port = SpringApplication.run(Shop.class, quiet).getEnvironment().getProperty("local.server.port");
        System.out.println("port " + port);
        while (true) {
            Socket accepted = supplier.accept();
            new Thread(() -> supply(accepted)).start();
        }
    }
}
