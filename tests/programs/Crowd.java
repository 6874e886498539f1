import java.util.concurrent.Semaphore;

/** Starts a number of threads that take turns to work, for a millisecond each. */
public class Crowd {
    public static void main(String[] args) throws Exception {
        Semaphore turn = new Semaphore(0, true);
        for (int i = Integer.parseInt(args[0]); i > 0; i--) {
            Thread.ofPlatform().stackSize(256 << 10).name("crowd-" + i).start(() -> {
                while (true) {
                    turn.acquireUninterruptibly();
                    for (long end = System.nanoTime() + 1_000_000; System.nanoTime() < end; ) Split.round();
                    turn.release();
                }
            });
        }
        turn.release();
        Workload.readyUntilInputCloses();
    }
}
