/** Spins under a cycle of three methods, as many frames deep as its argument says. */
public class Deep {
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        final int depth = Integer.parseInt(args[0]);
        Workload.run("deep", new Runnable() {
            public void run() {
                sink += a(depth);
            }
        });
    }

    static long a(int left) {
        return left == 1 ? spin() : b(left - 1) + 1;
    }

    static long b(int left) {
        return left == 1 ? spin() : c(left - 1) + 2;
    }

    static long c(int left) {
        return left == 1 ? spin() : a(left - 1) + 3;
    }

    static long spin() {
        long x = sink;
        for (int i = 0; i < 500000; i++) {
            x = x * 31 + (x >>> 9);
        }
        return x;
    }
}
