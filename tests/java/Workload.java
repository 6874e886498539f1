import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;

/** Runs a task over and over, says "ready" once it is warm, and exits when its input closes. */
public class Workload {
    public static void run(String threadName, final Runnable task) throws Exception {
        Thread worker = new Thread(null, new Runnable() {
            public void run() {
                tellThread();
                while (true) {
                    task.run();
                }
            }
        }, threadName, 64 << 20);
        worker.setDaemon(true);
        worker.start();
        Thread.sleep(Long.getLong("warmup", 300));
        readyUntilInputCloses();
    }

    /** Calls async-profiler by reflection, since it is not always on the class path. */
    static void asyncProfiler(String command) throws Exception {
        Class<?> api = Class.forName("one.profiler.AsyncProfiler");
        api.getMethod("execute", String.class).invoke(api.getMethod("getInstance").invoke(null), command);
    }

    /** Writes the thread's id to a file. JDK 8 gives the kernel no thread names, so a test cannot find the thread by its name. */
    static void tellThread() {
        try {
            if (Boolean.getBoolean("tellThread")) {
                String id = Files.readSymbolicLink(Paths.get("/proc/thread-self")).getFileName().toString();
                Files.write(Paths.get("thread"), id.getBytes("US-ASCII"));
            }
        } catch (IOException e) {
            throw new IllegalStateException(e);
        }
    }

    public static void readyUntilInputCloses() throws Exception {
        String peerOptions = System.getProperty("asyncProfiler");
        if (peerOptions != null) {
            asyncProfiler(peerOptions);
        }
        System.out.println("ready");
        while (System.in.read() >= 0) {}
        if (peerOptions != null) {
            asyncProfiler(peerOptions.contains("jfr") ? "stop" : "stop,collapsed,ann,file=peer.collapsed");
        }
        // The JDK writes its flight recording in a shutdown hook.
        if (Boolean.getBoolean("exitNormally")) System.exit(0);
        Runtime.getRuntime().halt(0);
    }
}
