package example.servlets;

import example.Work;
import example.incidents.Incidents;
import jakarta.servlet.AsyncContext;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** A servlet with no framework around it. The number at the end of a path is the milliseconds that the request takes. */
@SuppressWarnings("serial")
public class Routes extends HttpServlet {
    static final String[] PATTERNS = {"/products/*", "/call/*", "/compute/*", "/sleep/*", "/deferred/*", "/order/*", "/export/*"};

    private static final ExecutorService POOL = Executors.newCachedThreadPool();

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) {
        String rest = request.getPathInfo().substring(1);
        switch (request.getServletPath()) {
            case "/call" -> answer(response, Work.call(Integer.parseInt(rest)));
            case "/compute" -> answer(response, Work.compute(Integer.parseInt(rest)));
            case "/sleep" -> answer(response, Work.sleep(Integer.parseInt(rest)));
            case "/deferred" -> defer(request.startAsync(), Integer.parseInt(rest));
            case "/order" -> answer(response, Incidents.order(rest));
            case "/export" -> answer(response, Incidents.export(rest));
            default -> answer(response, "product " + rest);
        }
    }

    private static void defer(AsyncContext context, int millis) {
        POOL.execute(() -> {
            answer(context.getResponse(), Work.call(millis));
            context.complete();
        });
    }

    private static void answer(ServletResponse response, String text) {
        try {
            response.getWriter().print(text);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
