/** Takes a new path through its calls each time, so that nearly every sample has a stack of its own. */
public class Wide {
    static long path = 1;

    public static void main(String[] args) throws Exception {
        Workload.run("worker", new Runnable() {
            public void run() {
                path = Split.scramble(path, 1);
                left(path, 40);
            }
        });
    }

    static long left(long turns, int depth) {
        return depth == 0 ? Split.scramble(turns, 200) : (turns & 1) == 0 ? left(turns >> 1, depth - 1) : right(turns >> 1, depth - 1);
    }

    static long right(long turns, int depth) {
        return left(turns, depth);
    }
}
