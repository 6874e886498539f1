import java.io.DataInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;

/** Defines copies of one class under different names. All have the same sizes, so each reuses the memory of the previous one. */
public class Generated extends ClassLoader {
    static final String TEMPLATE = "Copy000000";
    static final String TEMPLATE_BYTES = new String(classFile(TEMPLATE), StandardCharsets.ISO_8859_1);
    public static int turns;

    static String name(int number) {
        return "Copy" + Integer.toString(1000000 + number % 1000000).substring(1);
    }

    static Runnable define(int number, int turnsInEachRun) {
        turns = turnsInEachRun;
        byte[] bytes = TEMPLATE_BYTES.replace(TEMPLATE, name(number)).getBytes(StandardCharsets.ISO_8859_1);
        try {
            Class<?> copy = new Generated().defineClass(name(number), bytes, 0, bytes.length);
            java.lang.reflect.Constructor<?> constructor = copy.getDeclaredConstructor();
            constructor.setAccessible(true);
            return (Runnable) constructor.newInstance();
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Returns an empty array if there is no such class. */
    static byte[] classFile(String name) {
        try (InputStream file = ClassLoader.getSystemResourceAsStream(name.replace('.', '/') + ".class")) {
            byte[] bytes = new byte[file == null ? 0 : file.available()];
            if (file != null) {
                new DataInputStream(file).readFully(bytes);
            }
            return bytes;
        } catch (IOException e) {
            throw new IllegalStateException(e);
        }
    }
}
