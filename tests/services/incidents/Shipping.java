package example.incidents;

import example.Work;
import java.io.IOException;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import org.apache.hc.client5.http.classic.methods.HttpGet;
import org.apache.hc.client5.http.impl.classic.BasicHttpClientResponseHandler;
import org.apache.hc.client5.http.impl.classic.CloseableHttpClient;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManagerBuilder;

/** Incidents around two clients of the downstream server. */
final class Shipping {
    private static final HttpClient JDK = HttpClient.newHttpClient();
    private static final CloseableHttpClient APACHE = HttpClients.custom()
            .setConnectionManager(PoolingHttpClientConnectionManagerBuilder.create().setMaxConnPerRoute(2).build())
            .build();

    private Shipping() {}

    /** Waits for a future, while a selector's thread has the socket. */
    static void track(int millis) {
        JDK.sendAsync(HttpRequest.newBuilder(Work.delay(millis)).build(), HttpResponse.BodyHandlers.discarding()).join();
    }

    static void quote(int millis) throws IOException {
        APACHE.execute(new HttpGet(Work.delay(millis)), new BasicHttpClientResponseHandler());
    }

    static void exportParcels(int millis) throws IOException {
        APACHE.execute(new HttpGet(Work.delay(millis)), new BasicHttpClientResponseHandler());
    }
}
