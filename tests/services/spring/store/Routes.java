package example.store;

import example.Work;
import example.incidents.Incidents;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.context.request.async.DeferredResult;

/** Each route with `millis` takes that long, in a way of its own. */
@RestController
public class Routes {
    private final Audit audit;
    private final Catalog catalog;
    private final Supplier supplier;

    Routes(Audit audit, Catalog catalog, Supplier supplier) {
        this.audit = audit;
        this.catalog = catalog;
        this.supplier = supplier;
    }

    @GetMapping("/products/{id}")
    public Product product(@PathVariable long id) {
        return catalog.find(id);
    }

    @GetMapping("/query/{millis}")
    public long query(@PathVariable int millis) {
        return catalog.count(millis);
    }

    @GetMapping("/call/{millis}")
    public String call(@PathVariable int millis) {
        return supplier.ask(millis);
    }

    @GetMapping("/compute/{millis}")
    public String compute(@PathVariable int millis) {
        return Work.compute(millis);
    }

    @GetMapping("/sleep/{millis}")
    public String sleep(@PathVariable int millis) {
        return Work.sleep(millis);
    }

    @GetMapping("/join/{millis}")
    public String join(@PathVariable int millis) {
        return supplier.askLater(millis).join();
    }

    @GetMapping("/order/{incident}")
    public String order(@PathVariable String incident) {
        return Incidents.order(incident);
    }

    @GetMapping("/export/{incident}")
    public String export(@PathVariable String incident) {
        return Incidents.export(incident);
    }

    /** Gives the server's thread back while the request waits. */
    @GetMapping("/deferred/{millis}")
    public DeferredResult<String> deferred(@PathVariable int millis) {
        DeferredResult<String> result = new DeferredResult<>();
        supplier.askLater(millis).thenAccept(result::setResult);
        return result;
    }

    /** Answers at once, and makes the next run of the scheduled job take `delay` milliseconds. */
    @GetMapping("/audit/{delay}")
    public String audit(@PathVariable int delay) {
        audit.slowDownOnce(delay);
        return "planned";
    }
}
