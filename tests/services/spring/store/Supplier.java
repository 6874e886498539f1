package example.store;

import example.Work;
import java.util.concurrent.CompletableFuture;
import org.springframework.scheduling.annotation.Async;
import org.springframework.stereotype.Service;
import org.springframework.web.client.RestClient;

/** Calls the downstream server with the client that Spring Boot chooses and that tracers instrument. */
@Service
public class Supplier {
    private final RestClient client;

    Supplier(RestClient.Builder builder) {
        client = builder.baseUrl(Work.SUPPLIER).build();
    }

    public String ask(int millis) {
        return client.get().uri("/delay/{millis}", millis).retrieve().body(String.class);
    }

    @Async
    public CompletableFuture<String> askLater(int millis) {
        return CompletableFuture.completedFuture(ask(millis));
    }
}
