import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.MethodHandle;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Arrays;

/** Keeps threads in waits whose state cannot be told from their Java methods alone. The argument is a file on a disk. */
public class OtherWaits {
    static final Linker linker = Linker.nativeLinker();

    public static void main(String[] args) throws Exception {
        MemorySegment mutex = Arena.global().allocate(64, 8);
        call("pthread_mutex_lock", mutex.address());
        Waits.repeat("at-mutex", () -> call("pthread_mutex_lock", mutex.address()));
        Waits.repeat("in-usleep", () -> call("usleep", 20_000_000));
        Waits.repeat("starter", () -> {
            Thread child = new Thread(() -> {}, "child");
            child.start();
            child.join();
            Thread.sleep(1);
            return 0;
        });
        long file = call("creat", Arena.global().allocateFrom(args[0]).address(), 0600);
        MemorySegment thread = Arena.global().allocate(ValueLayout.JAVA_LONG);
        // Each native thread inherits the name "syncer", and does nothing but call fsync.
        Waits.repeat("syncer", () -> {
            call("write", file, mutex.address(), 64);
            call("pthread_create", thread.address(), 0, linker.defaultLookup().find("fsync").get().address(), file);
            call("pthread_join", thread.get(ValueLayout.JAVA_LONG, 0), 0);
            return call("usleep", 5000);
        });
        InputStream body = endlessResponse();
        new Thread(() -> stream(body), "streamer").start();
        Thread.sleep(500);
        Workload.readyUntilInputCloses();
    }

    static void stream(InputStream body) {
        try {
            body.read();
        } catch (IOException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Calls a function of the C library whose arguments all fit in registers. */
    static int call(String name, long... arguments) {
        MemoryLayout[] layouts = new MemoryLayout[arguments.length];
        Arrays.fill(layouts, ValueLayout.JAVA_LONG);
        MethodHandle function = linker.downcallHandle(
            linker.defaultLookup().find(name).get(), FunctionDescriptor.of(ValueLayout.JAVA_INT, layouts));
        try {
            return (int) function.invokeWithArguments(Arrays.stream(arguments).boxed().toArray());
        } catch (Throwable e) {
            throw new IllegalStateException(e);
        }
    }

    /** Returns the body of a response whose server has sent only its head. */
    static InputStream endlessResponse() throws Exception {
        ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Waits.repeat("server", () -> {
            OutputStream client = server.accept().getOutputStream();
            client.write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n".getBytes("US-ASCII"));
            Thread.sleep(Long.MAX_VALUE);
            return client;
        });
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + server.getLocalPort())).build();
        return HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofInputStream()).body();
    }
}
