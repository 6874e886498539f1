/** On a line of input, calls exec to run the shell command in the variable SUCCESSOR. */
public class Replaced {
    public static void main(String[] args) throws Exception {
        System.loadLibrary("callbacks");
        System.out.println("ready");
        System.in.read();
        exec();
    }

    static native void exec();
}
