/** Fills the heap until allocation fails, frees as many megabytes as its argument says, and then works. */
public class Hoarding {
    static final int BLOCK_BYTES = 4096;
    static Object[] hoard;

    public static void main(String[] args) throws Exception {
        int blocksToFree = Integer.parseInt(args[0]) * (1 << 20) / BLOCK_BYTES;
        try {
            while (true) hoard = new Object[] {hoard, new byte[BLOCK_BYTES]};
        } catch (OutOfMemoryError full) {
            for (int i = 0; i < blocksToFree; i++) hoard = (Object[]) hoard[0];
        }
        System.gc();
        Workload.run("worker", Warm::briefly);
    }
}
