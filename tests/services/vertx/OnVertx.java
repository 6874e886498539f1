package example.vertx;

import example.Work;
import example.incidents.Incidents;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.propagation.ContextPropagators;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.vertx.core.Vertx;
import io.vertx.core.VertxOptions;
import io.vertx.core.http.HttpClient;
import io.vertx.core.http.HttpClientOptions;
import io.vertx.core.http.HttpClientResponse;
import io.vertx.core.http.PoolOptions;
import io.vertx.core.http.RequestOptions;
import io.vertx.ext.web.Router;
import io.vertx.ext.web.RoutingContext;
import io.vertx.tracing.opentelemetry.OpenTelemetryOptions;

/** A Vert.x service with Vert.x's own tracing. Each route with `millis` takes that long, in a way of its own. */
public class OnVertx {
    private static int millis(RoutingContext context) {
        return Integer.parseInt(context.pathParam("millis"));
    }

    /** Calls the downstream server, and has no thread while it waits. */
    private static void defer(HttpClient client, RoutingContext context) {
        client.request(new RequestOptions().setAbsoluteURI(Work.delay(millis(context)).toString()))
                .compose(request -> request.send().compose(HttpClientResponse::body))
                .onSuccess(context::end)
                .onFailure(context::fail);
    }

    public static void main(String[] args) {
        OpenTelemetrySdk.builder().setPropagators(ContextPropagators.create(W3CTraceContextPropagator.getInstance())).buildAndRegisterGlobal();
        Vertx vertx = Vertx.vertx(new VertxOptions().setTracingOptions(new OpenTelemetryOptions()));
        HttpClient client = vertx.createHttpClient(new HttpClientOptions(), new PoolOptions().setHttp1MaxSize(50));
        Router router = Router.router(vertx);
        router.get("/products/:id").handler(context -> context.end("product " + context.pathParam("id")));
        router.get("/call/:millis").blockingHandler(context -> context.end(Work.call(millis(context))), false);
        router.get("/compute/:millis").blockingHandler(context -> context.end(Work.compute(millis(context))), false);
        router.get("/sleep/:millis").handler(context -> context.end(Work.sleep(millis(context))));
        router.get("/deferred/:millis").handler(context -> defer(client, context));
        router.get("/order/:incident").blockingHandler(context -> context.end(Incidents.order(context.pathParam("incident"))), false);
        router.get("/export/:incident").blockingHandler(context -> context.end(Incidents.export(context.pathParam("incident"))), false);
        vertx.createHttpServer().requestHandler(router).listen(0, "127.0.0.1").onSuccess(server -> System.out.println("port " + server.actualPort()));
    }
}
