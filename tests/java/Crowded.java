import java.util.concurrent.locks.LockSupport;

/** Starts as many idle threads as its argument says. */
public class Crowded {
    public static void main(String[] args) throws Exception {
        for (int i = Integer.parseInt(args[0]); i > 0; i--) {
            new Thread(() -> {
                while (true) LockSupport.park();
            }).start();
        }
        Workload.readyUntilInputCloses();
    }
}
