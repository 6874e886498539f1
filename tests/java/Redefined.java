import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;

/** Runs {@link Hard.Calls} while an agent replaces its methods again and again. */
public class Redefined extends Hard.Calls {
    public static void premain(String options, Instrumentation instrumentation) {
        ClassDefinition same = new ClassDefinition(Hard.Calls.class, Generated.classFile("Hard$Calls"));
        Thread redefiner = new Thread(() -> {
            try {
                while (true) {
                    Thread.sleep(50);
                    instrumentation.redefineClasses(same);
                    System.gc();
                }
            } catch (Exception e) {
                Runtime.getRuntime().halt(1);
            }
        }, "redefiner");
        redefiner.setDaemon(true);
        redefiner.start();
    }
}
