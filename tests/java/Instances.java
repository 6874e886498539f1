/** For each byte of input, allocates instances of two classes, half of the bytes for each, and prints the JVM's count of the bytes. */
public class Instances {
    static class Pair { long first, second; }
    static class Six { long a, b, c, d, e, f; }

    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        long turns = Long.parseLong(args[0]) / 128;
        allocate(turns / 4);
        System.out.println("ready");
        while (System.in.read() >= 0) {
            long before = Allocating.allocated();
            allocate(turns);
            System.out.println("allocated " + (Allocating.allocated() - before));
        }
    }

    static void allocate(long turns) {
        for (long turn = 0; turn < turns; turn++) {
            sink = new Pair();
            sink = new Pair();
            sink = new Six();
        }
    }
}
