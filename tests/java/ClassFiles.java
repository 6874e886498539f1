import java.io.BufferedReader;
import java.io.DataOutputStream;
import java.io.InputStreamReader;

/** For each line of input that names a class, writes the length of its class file, and the file. */
public class ClassFiles {
    public static void main(String[] args) throws Exception {
        BufferedReader names = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
        DataOutputStream out = new DataOutputStream(System.out);
        for (String name; (name = names.readLine()) != null; out.flush()) {
            byte[] file = Generated.classFile(name);
            out.writeInt(file.length);
            out.write(file);
        }
    }
}
