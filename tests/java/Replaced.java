/** On a line of input, becomes the shell command in SUCCESSOR. */
public class Replaced {
    public static void main(String[] args) throws Exception {
        System.loadLibrary("callbacks");
        System.out.println("ready");
        System.in.read();
        exec();
    }

    static native void exec();
}
