/** Does all its work in threads that live for about a millisecond. */
public class ShortThreads {
    public static void main(String[] args) throws Exception {
        // On a CPU that is busy only some of the time, chance alone moves a count by several percent.
        for (int i = 0; i < 2 * Runtime.getRuntime().availableProcessors(); i++) {
            new Thread(ShortThreads::startForEver, "starter").start();
        }
        Workload.run("starter", ShortThreads::startForEver);
    }

    static void startForEver() {
        for (int started = 0; ; started++) {
            Thread thread = new Thread(ShortThreads::live, "a-short-lived-thread-" + started % 10);
            thread.start();
            try {
                thread.join();
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
        }
    }

    static void live() {
        long end = System.nanoTime() + 1000000;
        while (System.nanoTime() < end) {
            Split.sink = Split.work(Split.sink, 500);
        }
    }
}
