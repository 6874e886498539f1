package example.incidents;

import example.Work;
import java.sql.SQLException;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Incidents in which a request waits for another thread, and passes no context on to it. */
final class Tasks {
    private static final ExecutorService MAILERS = Executors.newFixedThreadPool(2, task -> new Thread(task, "mailer"));
    private static final ExecutorService HELPERS = Executors.newCachedThreadPool();

    private Tasks() {}

    static void confirm() throws ExecutionException, InterruptedException {
        MAILERS.submit(() -> "confirmed").get();
    }

    /** Keeps one of the threads that `confirm` needs. */
    static void sendNewsletter(int millis) throws ExecutionException, InterruptedException {
        MAILERS.submit(() -> Work.call(millis)).get();
    }

    /** The helper has a helper of its own. */
    static void joinQuote(int millis) {
        CompletableFuture.supplyAsync(() -> CompletableFuture.supplyAsync(() -> Work.call(millis), HELPERS).join(), HELPERS).join();
    }

    static void awaitScore(int millis) throws InterruptedException {
        CountDownLatch done = new CountDownLatch(1);
        HELPERS.execute(() -> {
            Work.compute(millis);
            done.countDown();
        });
        done.await();
    }

    static void takeOrder(int millis) throws InterruptedException {
        BlockingQueue<String> found = new ArrayBlockingQueue<>(1);
        HELPERS.execute(() -> {
            try {
                Database.findOrder(millis);
                found.add("order");
            } catch (SQLException e) {
                found.add(e.toString());
            }
        });
        found.take();
    }
}
