package example.servlets;

import io.undertow.Undertow;
import io.undertow.servlet.Servlets;
import io.undertow.servlet.api.DeploymentManager;
import java.net.InetSocketAddress;

public class OnUndertow {
    public static void main(String[] args) throws Exception {
        DeploymentManager manager = Servlets.defaultContainer().addDeployment(Servlets.deployment()
                .setClassLoader(Routes.class.getClassLoader())
                .setContextPath("")
                .setDeploymentName("routes")
                .addServlet(Servlets.servlet(Routes.class).setAsyncSupported(true).addMappings(Routes.PATTERNS)));
        manager.deploy();
        Undertow server = Undertow.builder().addHttpListener(0, "127.0.0.1", manager.start()).build();
        server.start();
        System.out.println("port " + ((InetSocketAddress) server.getListenerInfo().get(0).getAddress()).getPort());
    }
}
