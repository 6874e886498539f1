package example.servlets;

import java.net.InetSocketAddress;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

public class OnJetty {
    public static void main(String[] args) throws Exception {
        Server server = new Server(new InetSocketAddress("127.0.0.1", 0));
        ServletContextHandler context = new ServletContextHandler();
        ServletHolder routes = new ServletHolder(new Routes());
        routes.setAsyncSupported(true);
        for (String pattern : Routes.PATTERNS) context.addServlet(routes, pattern);
        server.setHandler(context);
        server.start();
        System.out.println("port " + server.getURI().getPort());
    }
}
