package example.store;

import org.springframework.data.jpa.repository.JpaRepository;
import org.springframework.data.jpa.repository.Query;

public interface Products extends JpaRepository<Product, Long> {
    @Query(value = "select count(*) from product, pg_sleep(?1)", nativeQuery = true)
    long countAfter(double seconds);
}
