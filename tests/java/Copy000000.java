/** This is the template that {@link Generated} copies. */
public class Copy000000 implements Runnable {
    static long state = scramble(1, 20 * Generated.turns);

    public void run() {
        state = scramble(state, Generated.turns);
    }

    static long scramble(long x, int turns) {
        for (long i = 0; i < turns; i++) {
            x = x * 31 + (x >>> 9);
        }
        return x;
    }
}
