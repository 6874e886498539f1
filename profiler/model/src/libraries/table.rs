//! One entry for each runtime and library that jprof knows. [`Library`] explains the fields.

use super::{
    Library, WorkLoop, jdk,
    pools::{HIKARI, PoolKind},
};

/// An entry takes from here the fields for which it has nothing to say.
const LIBRARY: Library = Library {
    is_runtime: false,
    packages: &[],
    programs: &[],
    launchers: &[],
    dispatchers: &[],
    filters: &[],
    proxies: &[],
    pools: &[],
    driver_callers: &[],
    idle_places: &[],
    work_loops: &[],
    task_runners: &[],
    servers: &[],
    event_loops: &[],
    schedulers: &[],
    consumers: &[],
    socket_waits: &[],
    reply_waits: &[],
    pool_kinds: &[],
    transactions: &[],
    subclass_marks: &[],
    helper_classes: &[],
};
const RUNTIME: Library = Library { is_runtime: true, ..LIBRARY };

/// The JDK comes first, since most lookups end there. The order has no other effect.
pub(super) static LIBRARIES: &[Library] = &[
    Library {
        packages: &["java.", "javax.", "jdk.", "sun.", "com.sun."],
        programs: &["com.sun.tools."],
        dispatchers: &["java.lang.reflect.Method.invoke"],
        // The JDK numbers its packages of proxies, as in `jdk.proxy2`.
        proxies: &["com.sun.proxy.", "jdk.proxy"],
        driver_callers: &["java.sql."],
        // The fragments of `ThreadPoolExecutor` also match Tomcat's copy of that class.
        idle_places: &[
            "ThreadPoolExecutor.getTask",
            "ForkJoinPool.awaitWork",
            "java.lang.ref.Reference.waitForReferencePendingList",
            "java.lang.VirtualThread.takeVirtualThreadListToUnblock",
            "sun.nio.ch.Poller.subPollerLoop",
        ],
        task_runners: &["ThreadPoolExecutor.runWorker", "ForkJoinTask.doExec", "VirtualThread.run"],
        servers: &["sun.net.httpserver.ServerImpl$Exchange.run"],
        schedulers: &["FutureTask.runAndReset", "java.util.TimerThread.mainLoop"],
        reply_waits: &[
            "jdk.internal.net.http.HttpClientImpl.send",
            "HttpResponseInputStream.current",
        ],
        pool_kinds: &[PoolKind {
            name: "a semaphore",
            member: "permit",
            waits: &[jdk::SEMAPHORE],
            uses: &[],
            is_for_database: false,
        }],
        helper_classes: &["$$Lambda", ".$Proxy"],
        ..RUNTIME
    },
    Library { packages: &["kotlin."], ..RUNTIME },
    Library { packages: &["scala."], ..RUNTIME },
    Library { packages: &["groovy.", "org.codehaus.groovy."], ..RUNTIME },
    Library { packages: &["clojure."], launchers: &["clojure."], ..RUNTIME },
    //
    // Servers and web frameworks.
    //
    // Jakarta EE. Its earlier packages are within `javax`, and so count as the JDK's.
    Library {
        packages: &["jakarta."],
        dispatchers: &[
            "jakarta.servlet.http.HttpServlet.service",
            "javax.servlet.http.HttpServlet.service",
        ],
        filters: &[".doFilter"],
        ..LIBRARY
    },
    Library {
        packages: &["org.springframework."],
        programs: &["org.springframework.samples."],
        launchers: &["org.springframework.boot."],
        driver_callers: &["org.springframework.jdbc.", "org.springframework.orm."],
        schedulers: &["ScheduledMethodRunnable.run"],
        reply_waits: &[
            "JdkClientHttpRequest.executeInternal",
            "JettyClientHttpRequest.executeInternal",
            "ReactorClientHttpRequest.executeInternal",
        ],
        transactions: &[
            "TransactionAspectSupport.invokeWithinTransaction",
            "TransactionTemplate.execute",
            "JdbcTemplate.execute",
        ],
        subclass_marks: &["$$SpringCGLIB", "$$EnhancerBySpringCGLIB"],
        helper_classes: &["$$FastClass"],
        ..LIBRARY
    },
    // Tomcat.
    Library {
        packages: &[
            "org.apache.catalina.",
            "org.apache.coyote.",
            "org.apache.jasper.",
            "org.apache.juli.",
            "org.apache.tomcat.",
        ],
        pools: &["org.apache.tomcat.jdbc."],
        pool_kinds: &[PoolKind {
            name: "a Tomcat JDBC pool",
            member: "connection",
            waits: &["tomcat.jdbc.pool.ConnectionPool.borrowConnection"],
            uses: &[],
            is_for_database: true,
        }],
        servers: &["org.apache.catalina.connector.CoyoteAdapter."],
        socket_waits: &["NioSocketWrapper.fillReadBuffer", "NioSocketWrapper.doWrite"],
        ..LIBRARY
    },
    Library {
        packages: &["org.eclipse.jetty."],
        launchers: &["org.eclipse.jetty."],
        idle_places: &[
            "org.eclipse.jetty.util.thread.QueuedThreadPool$Runner.idleJobPoll",
            "ReservedThread.reservedWait",
            "ReservedThread.waitForTask",
            "org.eclipse.jetty.io.ManagedSelector.select",
        ],
        servers: &["org.eclipse.jetty.server.Server.handle"],
        socket_waits: &[
            "servlet.BlockingContentProducer.nextChunk",
            "servlet.HttpOutput.channelWrite",
        ],
        ..LIBRARY
    },
    Library {
        packages: &["io.undertow.", "org.xnio."],
        servers: &["io.undertow.server.Connectors.executeRootHandler"],
        event_loops: &["org.xnio.nio.WorkerThread.run"],
        ..LIBRARY
    },
    Library { packages: &["org.jboss.", "org.wildfly."], ..LIBRARY },
    Library { packages: &["org.glassfish."], ..LIBRARY },
    // WebSphere and Open Liberty.
    Library { packages: &["com.ibm.ws."], ..LIBRARY },
    Library { packages: &["weblogic."], ..LIBRARY },
    Library { packages: &["io.dropwizard."], ..LIBRARY },
    Library { packages: &["io.helidon."], launchers: &["io.helidon."], ..LIBRARY },
    Library { packages: &["io.javalin."], ..LIBRARY },
    Library { packages: &["io.ktor."], launchers: &["io.ktor."], ..LIBRARY },
    Library { packages: &["io.micronaut."], ..LIBRARY },
    Library {
        packages: &["io.quarkus."],
        launchers: &["io.quarkus."],
        subclass_marks: &["_Subclass", "_ClientProxy"],
        helper_classes: &["$quarkusrestinvoker"],
        ..LIBRARY
    },
    Library { packages: &["io.smallrye."], ..LIBRARY },
    Library { packages: &["io.vertx."], launchers: &["io.vertx."], ..LIBRARY },
    Library { packages: &["play."], launchers: &["play.core."], ..LIBRARY },
    Library { packages: &["org.apache.camel."], ..LIBRARY },
    Library { packages: &["org.apache.cxf."], ..LIBRARY },
    Library { packages: &["org.apache.felix."], ..LIBRARY },
    Library { packages: &["org.apache.karaf."], ..LIBRARY },
    Library { packages: &["org.eclipse.osgi."], ..LIBRARY },
    //
    // Concurrency and scheduling.
    //
    Library { packages: &["akka."], ..LIBRARY },
    Library { packages: &["org.apache.pekko."], ..LIBRARY },
    Library { packages: &["io.reactivex."], ..LIBRARY },
    Library { packages: &["reactor."], ..LIBRARY },
    Library { packages: &["kotlinx."], ..LIBRARY },
    // The Disruptor and Quartz list no packages, so the stacks decide whose code they are.
    Library { idle_places: &["com.lmax.disruptor.ProcessingSequenceBarrier.waitFor"], ..LIBRARY },
    Library {
        work_loops: &[
            WorkLoop {
                method: "org.quartz.simpl.SimpleThreadPool$WorkerThread.run",
                waits_through: "org.quartz.simpl.",
            },
            WorkLoop {
                method: "org.quartz.core.QuartzSchedulerThread.run",
                waits_through: "org.quartz.simpl.",
            },
        ],
        schedulers: &["org.quartz.core.JobRunShell.run"],
        ..LIBRARY
    },
    //
    // Networking and messaging.
    //
    Library {
        packages: &["io.netty."],
        idle_places: &[
            "io.netty.util.concurrent.SingleThreadEventExecutor.takeTask",
            "io.netty.channel.nio.NioEventLoop.select",
            "io.netty.channel.nio.NioIoHandler.select",
            "io.netty.channel.epoll.Native.epollWait",
            "channel.uring.Native.ioUringEnter",
        ],
        event_loops: &["netty.util.concurrent.SingleThreadEventExecutor$"],
        ..LIBRARY
    },
    Library {
        packages: &["okhttp3.", "okio."],
        idle_places: &["okhttp3.internal.concurrent.TaskRunner.awaitTaskToRun"],
        work_loops: &[
            WorkLoop {
                method: "okhttp3.internal.http2.Http2Reader.nextFrame",
                waits_through: "okio.",
            },
            WorkLoop {
                method: "okhttp3.internal.ws.WebSocketReader.readHeader",
                waits_through: "okio.",
            },
            // Before OkHttp 4, a task of an executor closed the connections that had long been idle.
            WorkLoop {
                method: "okhttp3.internal.connection.RealConnectionPool.lambda$new$0",
                waits_through: "okio.",
            },
            WorkLoop { method: "okhttp3.ConnectionPool$1.run", waits_through: "okio." },
        ],
        ..LIBRARY
    },
    // Apache HttpClient 5 and 4.
    Library {
        packages: &["org.apache.hc.", "org.apache.http."],
        pool_kinds: &[PoolKind {
            name: "an Apache HttpClient pool",
            member: "connection",
            waits: &[
                "InternalExecRuntime.acquireEndpoint",
                "AbstractConnPool.getPoolEntryBlocking",
            ],
            uses: &["HttpRequestExecutor.execute", "EofSensorInputStream.read"],
            is_for_database: false,
        }],
        ..LIBRARY
    },
    Library { packages: &["io.grpc."], reply_waits: &["ClientCalls.blockingUnaryCall"], ..LIBRARY },
    // Only Kafka's client is listed, since its broker is an application.
    Library {
        packages: &["org.apache.kafka.clients.", "org.apache.kafka.common."],
        work_loops: &[WorkLoop {
            method: "org.apache.kafka.clients.consumer.KafkaConsumer.poll",
            waits_through: "org.apache.kafka.",
        }],
        consumers: &["org.apache.kafka.clients.consumer.KafkaConsumer.poll"],
        reply_waits: &["FutureRecordMetadata.get"],
        ..LIBRARY
    },
    Library { packages: &["software.amazon."], ..LIBRARY },
    //
    // Databases.
    //
    // HikariCP.
    Library {
        packages: &["com.zaxxer."],
        pools: &["com.zaxxer."],
        pool_kinds: &[HIKARI],
        ..LIBRARY
    },
    Library { packages: &["io.agroal."], pools: &["io.agroal."], ..LIBRARY },
    Library {
        packages: &["org.hibernate."],
        driver_callers: &["org.hibernate."],
        helper_classes: &["$HibernateProxy"],
        ..LIBRARY
    },
    Library { packages: &["com.mongodb."], ..LIBRARY },
    Library { packages: &["com.mysql."], ..LIBRARY },
    Library { packages: &["org.mariadb."], ..LIBRARY },
    Library { packages: &["org.postgresql."], ..LIBRARY },
    Library { packages: &["oracle.jdbc."], ..LIBRARY },
    Library { packages: &["io.lettuce."], ..LIBRARY },
    Library { packages: &["redis.clients."], ..LIBRARY },
    //
    // Logging and telemetry.
    //
    Library { packages: &["ch.qos.logback."], driver_callers: &["ch.qos.logback."], ..LIBRARY },
    Library {
        packages: &["org.apache.log4j.", "org.apache.logging."],
        driver_callers: &["org.apache.logging."],
        ..LIBRARY
    },
    Library { packages: &["org.slf4j."], ..LIBRARY },
    Library { packages: &["io.micrometer."], ..LIBRARY },
    Library { packages: &["io.opentelemetry."], ..LIBRARY },
    //
    // Serialization and utilities.
    //
    Library {
        packages: &["com.fasterxml.", "tools.jackson."],
        driver_callers: &["com.fasterxml."],
        ..LIBRARY
    },
    Library { packages: &["com.google.gson."], ..LIBRARY },
    Library { packages: &["com.google.protobuf."], ..LIBRARY },
    // Guava.
    Library { packages: &["com.google.common."], ..LIBRARY },
    Library {
        packages: &["com.google.inject."],
        subclass_marks: &["$$EnhancerByGuice"],
        ..LIBRARY
    },
    Library { packages: &["net.bytebuddy."], subclass_marks: &["$ByteBuddy"], ..LIBRARY },
    Library {
        packages: &["org.apache.commons."],
        driver_callers: &["org.apache.commons."],
        pool_kinds: &[PoolKind {
            name: "an Apache Commons pool",
            member: "member",
            waits: &["GenericObjectPool.borrowObject"],
            uses: &[],
            is_for_database: false,
        }],
        ..LIBRARY
    },
];
