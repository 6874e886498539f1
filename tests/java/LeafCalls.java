/** Calls a stub from one inlined method. The next safepoint is in another. */
public class LeafCalls {
    static final long[] FROM = new long[4096];
    static final long[] TO = new long[4096];
    static int length = FROM.length;

    public static void main(String[] args) throws Exception {
        Workload.run("worker", LeafCalls::both);
    }

    static void both() {
        copy();
        innocent();
    }

    static void copy() {
        System.arraycopy(FROM, 0, TO, 0, length);
    }

    static void innocent() {
        apart();
    }

    static void apart() {}
}
