import java.util.concurrent.Semaphore;

/** A number of threads that work in turn, a millisecond each. */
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
