import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/**
 * Switches threads all the time, with quick requests to itself. After a line of input it has four slow requests, for
 * which no thread waits, and four long waits for a lock. Each takes 300 ms, and comes after a time with no slow work.
 * The client waits for the lock nearer to the root of its stack than for anything else, as an idle thread would.
 */
public class Busy {
    static final int QUICK = 0, SLOW = 1, MILLIS = 300, ROUNDS = 4, DEPTH = 40;
    static final Object stock = new Object();
    static final ScheduledExecutorService later = Executors.newSingleThreadScheduledExecutor();
    static volatile int roundsLeft;

    public static void main(String[] args) throws Exception {
        ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Socket client = new Socket(listener.getInetAddress(), listener.getLocalPort()), server = listener.accept();
        start("server", () -> serve(server));
        start("client", () -> call(client));
        System.out.println("ready");
        while (System.in.read() >= 0) roundsLeft = ROUNDS;
        Runtime.getRuntime().halt(0);
    }

    interface Task {
        void run() throws Exception;
    }

    static void start(String name, Task task) {
        new Thread(() -> {
            try {
                task.run();
            } catch (Exception e) {
                throw new IllegalStateException(e);
            }
        }, name).start();
    }

    static void serve(Socket socket) throws IOException {
        for (int request; (request = socket.getInputStream().read()) >= 0; ) {
            if (request == QUICK) answer(socket);
            else later.schedule(() -> answer(socket), MILLIS, TimeUnit.MILLISECONDS);
        }
    }

    static void answer(Socket socket) {
        try {
            socket.getOutputStream().write(0);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    static void call(Socket socket) throws Exception {
        while (true) {
            deeply(DEPTH, () -> askQuickly(socket));
            if (roundsLeft == 0) continue;
            deeply(DEPTH, () -> ask(socket, SLOW));
            deeply(DEPTH, () -> askQuickly(socket));
            CountDownLatch isHeld = new CountDownLatch(1);
            later.submit(() -> hold(isHeld));
            deeply(DEPTH, isHeld::await);
            synchronized (stock) {
                if (--roundsLeft == 0) System.out.println("done");
            }
        }
    }

    static void deeply(int depth, Task task) throws Exception {
        if (depth == 0) task.run();
        else deeply(depth - 1, task);
    }

    static void askQuickly(Socket socket) throws IOException {
        for (long end = System.nanoTime() + 700_000_000; System.nanoTime() < end; ) ask(socket, QUICK);
    }

    static void ask(Socket socket, int request) throws IOException {
        socket.getOutputStream().write(request);
        socket.getInputStream().read();
    }

    static Void hold(CountDownLatch isHeld) throws InterruptedException {
        synchronized (stock) {
            isHeld.countDown();
            Thread.sleep(MILLIS);
        }
        return null;
    }
}
