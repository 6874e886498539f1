import java.io.DataInputStream;
import java.io.InputStream;

/** Uses HTML markup in the names of its thread, of a class, of a method and of a source file. */
public class Markup extends ClassLoader {
    public static void main(String[] args) throws Exception {
        byte[] bytes;
        try (InputStream file = Markup.class.getResourceAsStream("Copy000000.class")) {
            bytes = new byte[file.available()];
            new DataInputStream(file).readFully(bytes);
        }
        String text = new String(bytes, "ISO-8859-1");
        text = rename(text, "Copy000000", "<img src=x onerror=alert(1)>");
        text = rename(text, "Copy000000.java", "</script><script>alert(2)</script>");
        text = rename(text, "scramble", "\"'&amp`${alert(3)}`\n");
        bytes = text.getBytes("ISO-8859-1");
        Class<?> renamed = new Markup().defineClass(null, bytes, 0, bytes.length);
        Workload.run("</option><b onclick=alert(4)>", (Runnable) renamed.getConstructor().newInstance());
    }

    /** A constant is a tag, a length of two bytes, and the text. */
    static String rename(String classFile, String from, String to) {
        return classFile.replace("\1\0" + (char) from.length() + from, "\1\0" + (char) to.length() + to);
    }
}
