/** Runs each class for 100 ms and unloads it. The thread has the name of the class that it runs. */
public class Churn {
    static int count;

    public static void main(String[] args) throws Exception {
        Workload.run("worker", () -> {
            Thread.currentThread().setName(Generated.name(++count));
            live();
            System.gc();
        });
    }

    static void live() {
        Runnable copy = Generated.define(count, 2000);
        for (long end = System.nanoTime() + 100000000; System.nanoTime() < end; ) {
            copy.run();
        }
    }
}
