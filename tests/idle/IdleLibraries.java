import com.lmax.disruptor.dsl.Disruptor;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.uring.IoUringIoHandler;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.locks.LockSupport;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.eclipse.jetty.server.Handler;
import org.eclipse.jetty.server.Response;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;
import org.eclipse.jetty.util.Callback;
import org.eclipse.jetty.util.thread.QueuedThreadPool;
import org.quartz.Job;
import org.quartz.JobBuilder;
import org.quartz.JobExecutionContext;
import org.quartz.Scheduler;
import org.quartz.TriggerBuilder;
import org.quartz.impl.StdSchedulerFactory;

/** Starts the threads of several libraries and gives them no work, except for one job and one handler that never return. */
public class IdleLibraries {
    static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

    public static class StuckJob implements Job {
        public void execute(JobExecutionContext context) {
            hang();
        }
    }

    public static void main(String[] args) throws Exception {
        // This server takes connections, and never answers.
        ServerSocket silent = new ServerSocket(0, 50, LOOPBACK);
        callJetty();
        for (String protocol : List.of("classic", "consumer")) {
            new Thread(() -> consume(silent.getLocalPort(), protocol), "kafka-" + protocol).start();
        }
        new MultiThreadIoEventLoopGroup(1, named("uring"), IoUringIoHandler.newFactory()).execute(() -> {});
        disrupt("disruptor");
        disrupt("stuck-disruptor").publishEvent((event, sequence) -> {});
        schedule();
        Thread.sleep(1500);
        System.out.println("ready");
        while (System.in.read() >= 0) {}
        Runtime.getRuntime().halt(0);
    }

    /** Jetty reserves threads once it has had requests, and OkHttp then keeps a connection to watch. */
    static void callJetty() throws Exception {
        QueuedThreadPool pool = new QueuedThreadPool(16, 8);
        pool.setName("jetty");
        pool.setReservedThreads(2);
        Server server = new Server(pool);
        ServerConnector connector = new ServerConnector(server, 1, 1);
        connector.setHost(LOOPBACK.getHostAddress());
        server.addConnector(connector);
        // Only a handler that may block needs a reserved thread.
        server.setHandler(new Handler.Abstract() {
            public boolean handle(org.eclipse.jetty.server.Request request, Response response, Callback callback) {
                callback.succeeded();
                return true;
            }
        });
        server.start();
        OkHttpClient client = new OkHttpClient();
        Request request = new Request.Builder().url("http://127.0.0.1:" + connector.getLocalPort()).build();
        for (int i = 0; i < 20; i++) client.newCall(request).execute().close();
    }

    static void consume(int port, String protocol) {
        Map<String, Object> settings = Map.of("bootstrap.servers", "127.0.0.1:" + port, "group.id", "shop", "group.protocol", protocol);
        KafkaConsumer<String, String> consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of("orders"));
        while (true) consumer.poll(Duration.ofMillis(200));
    }

    static Disruptor<Object> disrupt(String name) {
        Disruptor<Object> disruptor = new Disruptor<>(Object::new, 16, named(name));
        disruptor.handleEventsWith((event, sequence, isLast) -> hang());
        disruptor.start();
        return disruptor;
    }

    static void schedule() throws Exception {
        Properties settings = new Properties();
        settings.setProperty("org.quartz.scheduler.instanceName", "quartz");
        settings.setProperty("org.quartz.threadPool.threadCount", "3");
        Scheduler scheduler = new StdSchedulerFactory(settings).getScheduler();
        scheduler.scheduleJob(JobBuilder.newJob(StuckJob.class).build(), TriggerBuilder.newTrigger().startNow().build());
        scheduler.start();
    }

    static ThreadFactory named(String name) {
        return task -> new Thread(task, name);
    }

    static void hang() {
        while (true) LockSupport.park();
    }
}
