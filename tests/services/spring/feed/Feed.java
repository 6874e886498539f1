package example.feed;

import example.Work;
import example.incidents.Incidents;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** A WebFlux service on Reactor Netty. Each route with `millis` takes that long, in a way of its own. */
@SpringBootApplication
@RestController
public class Feed {
    private final WebClient client;

    Feed(WebClient.Builder builder) {
        client = builder.baseUrl(Work.SUPPLIER).build();
    }

    @GetMapping("/products/{id}")
    public Mono<String> product(@PathVariable long id) {
        return Mono.just("product " + id);
    }

    @GetMapping("/call/{millis}")
    public Mono<String> call(@PathVariable int millis) {
        return client.get().uri("/delay/{millis}", millis).retrieve().bodyToMono(String.class);
    }

    @GetMapping("/compute/{millis}")
    public Mono<String> compute(@PathVariable int millis) {
        return Mono.fromCallable(() -> Work.compute(millis)).subscribeOn(Schedulers.boundedElastic());
    }

    @GetMapping("/order/{incident}")
    public Mono<String> order(@PathVariable String incident) {
        return Mono.fromCallable(() -> Incidents.order(incident)).subscribeOn(Schedulers.boundedElastic());
    }

    @GetMapping("/export/{incident}")
    public Mono<String> export(@PathVariable String incident) {
        return Mono.fromCallable(() -> Incidents.export(incident)).subscribeOn(Schedulers.boundedElastic());
    }

    /** Blocks the event loop, so that the loop's other requests wait. */
    @GetMapping("/sleep/{millis}")
    public Mono<String> sleep(@PathVariable int millis) {
        return Mono.just(Work.sleep(millis));
    }

    public static void main(String[] args) {
        String[] settings = {"--server.address=127.0.0.1", "--server.port=0", "--spring.main.banner-mode=off", "--logging.level.root=error"};
        System.out.println("port " + SpringApplication.run(Feed.class, settings).getEnvironment().getProperty("local.server.port"));
    }
}
