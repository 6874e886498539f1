package example.store;

import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.stereotype.Component;

/** A scheduled job, which is quick unless a test has asked for one slow run. */
@Component
public class Audit {
    private final AtomicInteger nextMillis = new AtomicInteger();
    private final Catalog catalog;

    Audit(Catalog catalog) {
        this.catalog = catalog;
    }

    public void slowDownOnce(int millis) {
        nextMillis.set(millis);
    }

    @Scheduled(fixedDelay = 200)
    public void reconcile() {
        catalog.count(nextMillis.getAndSet(0));
    }
}
