/**
 * Runs for ever in two inlined methods that cost 3 to 1. With an argument, its loop never returns.
 * They are in the loop's own class, so that no other class can be retransformed in its place.
 */
public class Warm {
    static long sink = 1;

    public static void main(String[] args) throws Exception {
        Workload.run("worker", args.length == 0 ? Warm::briefly : Warm::endlessly);
    }

    static void briefly() {
        for (int i = 0; i < 100; i++) sink = quarter(threeQuarters(sink));
    }

    static void endlessly() {
        for (long i = 0; i >= 0; i++) sink = quarter(threeQuarters(sink));
    }

    static long threeQuarters(long x) {
        return block(block(block(x)));
    }

    static long quarter(long x) {
        return block(x);
    }

    static long block(long x) {
        return turns(turns(turns(turns(turns(x)))));
    }

    static long turns(long x) {
        x = (x ^ x >>> 7) * x + 1;
        x = (x ^ x >>> 9) * x + 1;
        x = (x ^ x >>> 5) * x + 1;
        return (x ^ x >>> 3) * x + 1;
    }
}
