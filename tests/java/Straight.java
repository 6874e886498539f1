/** Spends 75 and 25 percent in two inlined methods that have no call, loop or poll. */
public class Straight {
    static long sink = 1;

    public static void main(String[] args) throws Exception {
        long end = System.nanoTime() + Long.getLong("millis", 2000) * 1000000;
        while (System.nanoTime() < end) {
            for (int i = 0; i < 100; i++) sink = both(sink);
        }
    }

    static long both(long x) {
        return quarter(threeQuarters(x));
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
