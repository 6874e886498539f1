package example.servlets;

import example.Work;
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
    static final String[] PATTERNS = {"/products/*", "/call/*", "/compute/*", "/sleep/*", "/deferred/*"};

    private static final ExecutorService POOL = Executors.newCachedThreadPool();

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) {
        int number = Integer.parseInt(request.getPathInfo().substring(1));
        switch (request.getServletPath()) {
            case "/call" -> answer(response, Work.call(number));
            case "/compute" -> answer(response, Work.compute(number));
            case "/sleep" -> answer(response, Work.sleep(number));
            case "/deferred" -> defer(request.startAsync(), number);
            default -> answer(response, "product " + number);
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
