import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;

/** Java calls C calls Java. The library is deleted once loaded, as one unpacked from a jar is. */
public class Callbacks implements Runnable {
    public static void main(String[] args) throws Exception {
        System.out.println("waiting");
        System.in.read();
        Workload.run("worker", new Callbacks());
    }

    public Callbacks() throws Exception {
        String name = System.mapLibraryName(System.getProperty("library", "callbacks"));
        Path copy = Files.copy(Paths.get(System.getProperty("java.library.path"), name), Paths.get("unpacked.so"));
        System.load(copy.toAbsolutePath().toString());
        Files.delete(copy);
    }

    public void run() {
        Split.sink += down(1);
    }

    static native long down(int depth);

    static long back(int depth) {
        return depth == 0 ? Split.work(Split.sink, 100) : down(depth - 1) + 1;
    }
}
