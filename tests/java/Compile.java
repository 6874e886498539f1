import java.io.ByteArrayOutputStream;
import java.io.File;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import javax.tools.ToolProvider;

/** Runs javac over the source files that it is given, again and again. */
public class Compile {
    public static void main(String[] args) throws Exception {
        File classes = Files.createTempDirectory(new File(".").toPath(), "classes").toFile();
        final List<String> options = new ArrayList<>(Arrays.asList("-nowarn", "-encoding", "UTF-8", "-d", classes.getPath()));
        options.addAll(Arrays.asList(args));
        Workload.run("javac", new Runnable() {
            public void run() {
                ByteArrayOutputStream messages = new ByteArrayOutputStream();
                if (ToolProvider.getSystemJavaCompiler().run(null, null, messages, options.toArray(new String[0])) != 0) {
                    System.err.print(messages);
                    Runtime.getRuntime().halt(1);
                }
            }
        });
    }
}
