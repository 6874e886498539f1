/** Starts threads that sleep over and over on a deep stack. The arguments are their number, the depth, and the milliseconds of each sleep. */
public class DeepSleepers {
    public static void main(String[] args) throws Exception {
        int depth = Integer.parseInt(args[1]), millis = Integer.parseInt(args[2]);
        for (int i = Integer.parseInt(args[0]); i > 0; i--) Waits.repeat("sleeper-" + i, () -> descend(depth, millis));
        Thread.sleep(300);
        Workload.readyUntilInputCloses();
    }

    static int descend(int left, int millis) throws Exception {
        if (left > 0) return descend(left - 1, millis) + 1;
        while (true) Thread.sleep(millis);
    }
}
