/** Spends 60, 30 and 10 percent of its time under three callers. */
public class Split {
    static final long K = 0x2545F4914F6CDD1DL;
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        Workload.run("split-worker-with-a-long-name", new Runnable() {
            public void run() {
                round();
            }
        });
    }

    static void round() {
        sixty(); // @round-sixty
        thirty(); // @round-thirty
        ten(); // @round-ten
    }

    static void sixty() {
        sink = work(sink, 6000); // @sixty-work
    }

    static void thirty() {
        sink = work(sink, 3000); // @thirty-work
    }

    static void ten() {
        sink = work(sink, 1000); // @ten-work
    }

    static long work(long x, int turns) {
        return scramble(x, turns) + 1; // @work-scramble
    }

    /**
     * A loop over a long has a safepoint poll in every JDK, and so a record of its inlining. Each
     * turn is a long chain, or the inlined copies would differ in speed by their alignment alone.
     */
    static long scramble(long x, int turns) {
        for (long i = 0; i < turns; i += 4) x = (((((x * K ^ 1) * K ^ 1) * K ^ 1) * K ^ 1) * K ^ 1) * K ^ 1; // @scramble
        return x;
    }
}
