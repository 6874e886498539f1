import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;

/** A hand-written server with one thread, which answers /sleep/N after N milliseconds. Other clients wait in the accept queue meanwhile. */
public class Kiosk {
    static void serve(Socket client) throws IOException, InterruptedException {
        BufferedReader request = new BufferedReader(new InputStreamReader(client.getInputStream(), "UTF-8"));
        Thread.sleep(Long.parseLong(request.readLine().split("[ /]")[3]));
        client.getOutputStream().write("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n".getBytes("UTF-8"));
    }

    public static void main(String[] args) throws Exception {
        ServerSocket server = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
        System.out.println("port " + server.getLocalPort());
        while (true) {
            try (Socket client = server.accept()) {
                serve(client);
            }
        }
    }
}
