package example.store;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.scheduling.annotation.EnableScheduling;

/** A Spring MVC service with JPA and PostgreSQL. It knows nothing of its server, its kind of threads, or tracing. */
@SpringBootApplication
@EnableAsync
@EnableScheduling
public class Store {
    public static void main(String[] args) {
        String[] settings = {
            "--server.address=127.0.0.1",
            "--server.port=0",
            "--spring.datasource.username=postgres",
            "--spring.jpa.hibernate.ddl-auto=update",
            "--spring.jpa.open-in-view=false",
            "--spring.main.banner-mode=off",
            "--logging.level.root=error",
        };
        ConfigurableApplicationContext context = SpringApplication.run(Store.class, settings);
        context.getBean(Products.class).save(new Product(1, "teapot"));
        System.out.println("port " + context.getEnvironment().getProperty("local.server.port"));
    }
}
