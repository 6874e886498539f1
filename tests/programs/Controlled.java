import com.sun.management.ThreadMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PipedInputStream;
import java.io.PipedOutputStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.function.LongToDoubleFunction;
import jdk.jfr.Configuration;
import jdk.jfr.Recording;

/** Runs a workload. On command, it starts and stops async-profiler and JFR, and reports the workload's progress. */
public class Controlled {
    static final ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    /** Measures the work done. For a real program, the bytes that it has allocated are a good measure. */
    static volatile LongToDoubleFunction report = argument -> threads.getTotalThreadAllocatedBytes();

    public static void main(String[] args) throws Exception {
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
        System.setIn(new PipedInputStream(new PipedOutputStream()));
        Thread.ofPlatform().start(() -> {
            try {
                Object rest = Arrays.copyOfRange(args, 1, args.length);
                Class.forName(args[0]).getMethod("main", String[].class).invoke(null, rest);
            } catch (ReflectiveOperationException e) {
                e.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        });
        Recording flight = null;
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split(" ");
            double answer = 0;
            switch (words[0]) {
                case "async" -> Workload.asyncProfiler(words[1]);
                case "jfr-start" -> {
                    flight = new Recording();
                    flight.enable("jdk.ExecutionSample").withPeriod(Duration.ofMillis(1));
                    flight.start();
                }
                case "jfr-profile" -> {
                    flight = new Recording(Configuration.getConfiguration("profile"));
                    flight.start();
                }
                case "jfr-locks" -> {
                    flight = new Recording();
                    flight.enable("jdk.JavaMonitorEnter").withoutThreshold().withStackTrace();
                    flight.enable("jdk.ThreadPark").withoutThreshold().withStackTrace();
                    flight.start();
                }
                case "jfr-dump" -> flight.dump(Path.of(words[1]));
                case "jfr-stop" -> flight.close();
                default -> answer = report.applyAsDouble(Long.parseLong(words[1]));
            }
            System.out.println("answer " + answer);
        }
        Runtime.getRuntime().halt(0);
    }
}
