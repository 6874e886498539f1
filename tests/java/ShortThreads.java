/** Does all its work in threads that live for about a millisecond. */
public class ShortThreads {
    static int started;

    public static void main(String[] args) throws Exception {
        Workload.run("starter", new Runnable() {
            public void run() {
                Thread thread = new Thread(ShortThreads::live, "a-short-lived-thread-" + started++ % 10);
                thread.start();
                try {
                    thread.join();
                } catch (InterruptedException e) {
                    throw new IllegalStateException(e);
                }
            }
        });
    }

    static void live() {
        long end = System.nanoTime() + 1000000;
        while (System.nanoTime() < end) {
            Split.sink = Split.work(Split.sink, 500);
        }
    }
}
