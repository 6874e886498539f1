/** Parses and renders in a lambda. The first argument multiplies the time that parsing takes. */
public class Regressing {
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        int factor = Integer.parseInt(args[0]);
        Workload.run("worker", () -> {
            parse(factor);
            render();
            store();
        });
    }

    static void parse(int factor) {
        long x = sink;
        for (long i = 0; i < factor * 10_000L; i++) x = x * Split.K ^ 1;
        sink = x;
    }

    static void render() {
        long x = sink;
        for (long i = 0; i < 60_000; i++) x = x * Split.K ^ 1;
        sink = x;
    }

    static void store() {
        long x = sink;
        for (long i = 0; i < 30_000; i++) x = x * Split.K ^ 1;
        sink = x;
    }
}
