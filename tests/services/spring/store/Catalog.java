package example.store;

import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** The service's queries. As in most applications, a proxy wraps them in transactions. */
@Service
@Transactional(readOnly = true)
public class Catalog {
    private final Products products;

    Catalog(Products products) {
        this.products = products;
    }

    public Product find(long id) {
        return products.findById(id).orElseThrow();
    }

    public long count(int millis) {
        return products.countAfter(millis / 1e3);
    }
}
