//! Tells from a blocked thread's Java methods whether it merely has no work. Idle time is hidden
//! from summaries, so a wait is idle only where that is plain.
//!
//! Every list of methods here is leaf first.

use super::origin::{Origin, origin};
use crate::frames::StackTable;

/// Parts of the names of the methods in which pools and event loops wait for work. They call
/// nothing but their queue, which can be the application's own.
const AWAITING_WORK: [&str; 16] = [
    "ThreadPoolExecutor.getTask",
    "ForkJoinPool.awaitWork",
    "java.lang.ref.Reference.waitForReferencePendingList",
    "java.lang.VirtualThread.takeVirtualThreadListToUnblock",
    "sun.nio.ch.Poller.subPollerLoop",
    "org.eclipse.jetty.util.thread.QueuedThreadPool$Runner.idleJobPoll",
    "ReservedThread.reservedWait",
    "ReservedThread.waitForTask",
    "org.eclipse.jetty.io.ManagedSelector.select",
    "io.netty.util.concurrent.SingleThreadEventExecutor.takeTask",
    "io.netty.channel.nio.NioEventLoop.select",
    "io.netty.channel.nio.NioIoHandler.select",
    "io.netty.channel.epoll.Native.epollWait",
    "channel.uring.Native.ioUringEnter",
    "com.lmax.disruptor.ProcessingSequenceBarrier.waitFor",
    "okhttp3.internal.concurrent.TaskRunner.awaitTaskToRun",
];
/// Methods that wait for work and also run it. Each has the start of the names of the only methods,
/// beside the JDK's, that are between it and a wait for work.
const LOOPS: [(&str, &str); 7] = [
    ("org.apache.kafka.clients.consumer.KafkaConsumer.poll", "org.apache.kafka."),
    ("org.quartz.simpl.SimpleThreadPool$WorkerThread.run", "org.quartz.simpl."),
    ("org.quartz.core.QuartzSchedulerThread.run", "org.quartz.simpl."),
    ("okhttp3.internal.http2.Http2Reader.nextFrame", "okio."),
    ("okhttp3.internal.ws.WebSocketReader.readHeader", "okio."),
    // Before OkHttp 4, a task of an executor closed the connections that had been idle for long.
    ("okhttp3.internal.connection.RealConnectionPool.lambda$new$0", "okio."),
    ("okhttp3.ConnectionPool$1.run", "okio."),
];
/// Parts of the names of the JDK's methods that wait for a connection or an event.
const LISTENING: [&str; 7] = [
    "Net.accept",
    "Impl.socketAccept",
    "Impl.accept0",
    "Sockets.accept0",
    "SelectorImpl.lockAndDoSelect",
    "EPoll.wait",
    "LinuxWatchService.poll",
];
/// Parts of the names of the JDK's methods that a hand-made loop calls to get its next piece of work.
const GETTING_WORK: [&str; 7] = [
    "Queue.take",
    "Queue.poll",
    "Deque.take",
    "Deque.poll",
    "SelectorImpl.select",
    "Socket.accept",
    "ServerSocketChannelImpl.accept",
];
/// The pools of the JDK and of Tomcat call their tasks from these.
const RUNNING_TASKS: [&str; 3] =
    ["ThreadPoolExecutor.runWorker", "ForkJoinTask.doExec", "VirtualThread.run"];
/// A library's own thread has at most so many of its frames while it has no work.
const MAX_IDLE_LIBRARY_FRAMES: usize = 8;
/// A hand-made loop has at most so many frames over its queue or selector.
const MAX_LOOP_FRAMES: usize = 2;

pub fn has_any(names: &[&str], parts: &[&str]) -> bool {
    names.iter().any(|name| parts.iter().any(|part| name.contains(part)))
}

/// Whether these methods are those in which a known pool, event loop or consumer waits for work.
pub fn is_awaiting_work(methods: &[&str]) -> bool {
    let is_in_loop = |(known, between): &(&str, &str)| {
        let is_passed = |name: &&&str| {
            *name != known && (name.starts_with(between) || origin(name) == Origin::Runtime)
        };
        methods.iter().find(|name| !is_passed(name)) == Some(known)
    };
    has_any(methods, &AWAITING_WORK) || LOOPS.iter().any(is_in_loop)
}

/// Whether the stack is that of the loop in which a pool or a poller looks for work.
pub fn is_between_tasks(table: &StackTable, stack: u32) -> bool {
    let methods = table.lines(stack).filter(|line| line.kind.is_java());
    is_awaiting_work(&Vec::from_iter(methods.map(|line| line.function.name.as_str())))
}

/// Whether the whole stack of a thread is that of a library's housekeeping, or of a hand-made loop
/// over a queue or a selector.
pub fn is_idle_loop(methods: &[&str], is_io: bool) -> bool {
    let depth = methods.iter().take_while(|name| origin(name) == Origin::Runtime).count();
    let (of_jdk, callers) = methods.split_at(depth);
    let callers =
        Vec::from_iter(callers.iter().map(|it| origin(it)).filter(|it| *it != Origin::Runtime));
    let is_listening = is_io && has_any(of_jdk, &LISTENING);
    if is_io && !is_listening {
        return false;
    }
    // The JDK also uses queues and selectors within calls that wait for a result, such as a stream's `read`.
    let called = of_jdk.iter().rfind(|name| !name.contains("$$Lambda"));
    let is_loop = called.is_some_and(|called| has_any(&[called], &GETTING_WORK))
        && callers.len() <= MAX_LOOP_FRAMES;
    let is_housekeeping =
        !callers.contains(&Origin::Application) && callers.len() <= MAX_IDLE_LIBRARY_FRAMES;
    // A task that waits for a queue may be after a connection, and not after work.
    let is_task = has_any(methods, &RUNNING_TASKS);
    (is_housekeeping && is_listening) || (!is_task && (is_housekeeping || is_loop))
}
