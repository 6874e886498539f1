package example.quarkus;

import example.Work;
import example.incidents.Incidents;
import io.smallrye.common.annotation.NonBlocking;
import jakarta.ws.rs.GET;
import jakarta.ws.rs.Path;
import jakarta.ws.rs.PathParam;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.concurrent.CompletionStage;

/** Each route with `millis` takes that long, in a way of its own. Quarkus runs those that return a string on its workers. */
@Path("/")
public class Routes {
    private final HttpClient client = HttpClient.newHttpClient();

    @GET
    @Path("products/{id}")
    @NonBlocking
    public String product(@PathParam("id") long id) {
        return "product " + id;
    }

    @GET
    @Path("call/{millis}")
    public String call(@PathParam("millis") int millis) {
        return Work.call(millis);
    }

    @GET
    @Path("compute/{millis}")
    public String compute(@PathParam("millis") int millis) {
        return Work.compute(millis);
    }

    @GET
    @Path("sleep/{millis}")
    public String sleep(@PathParam("millis") int millis) {
        return Work.sleep(millis);
    }

    @GET
    @Path("order/{incident}")
    public String order(@PathParam("incident") String incident) {
        return Incidents.order(incident);
    }

    @GET
    @Path("export/{incident}")
    public String export(@PathParam("incident") String incident) {
        return Incidents.export(incident);
    }

    /** Calls the downstream server, and has no thread while it waits. */
    @GET
    @Path("deferred/{millis}")
    public CompletionStage<String> deferred(@PathParam("millis") int millis) {
        HttpRequest request = HttpRequest.newBuilder(Work.delay(millis)).build();
        return client.sendAsync(request, HttpResponse.BodyHandlers.ofString()).thenApply(HttpResponse::body);
    }
}
