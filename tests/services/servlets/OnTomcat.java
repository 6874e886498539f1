package example.servlets;

import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

public class OnTomcat {
    public static void main(String[] args) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setSilent(true);
        tomcat.setPort(0);
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "routes", new Routes()).setAsyncSupported(true);
        for (String pattern : Routes.PATTERNS) context.addServletMappingDecoded(pattern, "routes");
        tomcat.start();
        System.out.println("port " + tomcat.getConnector().getLocalPort());
        tomcat.getServer().await();
    }
}
