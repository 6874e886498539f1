package example.quarkus;

import io.quarkus.runtime.Quarkus;
import io.quarkus.runtime.QuarkusApplication;
import io.quarkus.runtime.annotations.QuarkusMain;
import org.eclipse.microprofile.config.ConfigProvider;

/** Prints the port that Quarkus has chosen, and then serves until it is stopped. */
@QuarkusMain
public class OnQuarkus implements QuarkusApplication {
    @Override
    public int run(String... args) {
        System.out.println("port " + ConfigProvider.getConfig().getValue("quarkus.http.port", Integer.class));
        Quarkus.waitForExit();
        return 0;
    }
}
