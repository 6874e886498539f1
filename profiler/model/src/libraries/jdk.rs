//! The JDK's methods for sleeping, locking and I/O. Every library waits through these, so they are
//! not a column of the table of libraries.

/// The starts of the names of the methods in which Java code gives up its CPU of its own accord.
/// Some have a suffix, as `sleep0` does.
pub const VOLUNTARY_WAITS: [&str; 5] = [
    "jdk.internal.misc.Unsafe.park",
    "sun.misc.Unsafe.park",
    "java.lang.Thread.sleep",
    "java.lang.Object.wait",
    "jdk.internal.vm.Continuation.",
];

/// A virtual thread parks in this method until a socket is ready.
pub const SOCKET_POLLER: &str = "sun.nio.ch.Poller.poll";

/// The start of the names of the methods in which a thread sleeps for a time of its own choosing.
pub const SLEEP: &str = "java.lang.Thread.sleep";

/// A virtual thread's own frames begin at a method whose name starts with this.
pub const VIRTUAL_THREAD_ENTRY: &str = "jdk.internal.vm.Continuation.enter";

/// Fragments of the methods that wait until another thread has finished some work.
pub const RESULT_WAITS: [&str; 9] = [
    "Future.get",
    "Future.join",
    "FutureTask.get",
    "ForkJoinTask.get",
    "ForkJoinTask.join",
    "ExecutorService.invokeAll",
    "CountDownLatch.await",
    "java.lang.Thread.join",
    "java.util.concurrent.StructuredTaskScope",
];

/// Fragments of the methods that wait for the network.
pub const SOCKETS: [&str; 8] = [
    "sun.nio.ch.Net.",
    "sun.nio.ch.NioSocketImpl.",
    "sun.nio.ch.SocketChannelImpl.",
    "sun.nio.ch.SocketAdaptor",
    "sun.nio.ch.DatagramChannelImpl.",
    "java.net.Socket",
    "java.net.DatagramSocket.",
    "java.net.InetAddress.",
];

/// Fragments of the methods that wait for a file or a pipe.
pub const FILES: [&str; 8] = [
    "java.io.FileInputStream.",
    "java.io.FileOutputStream.",
    "java.io.FileDescriptor.sync",
    "java.io.RandomAccessFile.",
    "java.io.UnixFileSystem.",
    "java.nio.MappedByteBuffer.force",
    "sun.nio.ch.FileChannelImpl.",
    "sun.nio.fs.UnixNativeDispatcher.",
];

/// Fragments of the methods that ask the JVM to stop all its threads.
pub const PAUSE_REQUESTS: [&str; 4] = [
    "java.lang.Runtime.gc",
    "java.lang.Thread.dumpThreads",
    "ThreadImpl.dumpThreads",
    ".dumpHeap0",
];

/// The start of the names of a semaphore's methods.
pub const SEMAPHORE: &str = "java.util.concurrent.Semaphore.";

/// Fragments of the methods that wake a lock's waiter without releasing the lock. A waiter that
/// gives up wakes the next one, and an interrupt wakes its target.
pub const WAKERS_WITHOUT_RELEASE: [&str; 4] =
    ["Synchronizer.cancelAcquire", "StampedLock.cancel", ".cleanQueue", "Thread.interrupt"];

/// Fragments of the methods that wait for a new connection or for an event.
pub const LISTENING: [&str; 7] = [
    "Net.accept",
    "Impl.socketAccept",
    "Impl.accept0",
    "Sockets.accept0",
    "SelectorImpl.lockAndDoSelect",
    "EPoll.wait",
    "LinuxWatchService.poll",
];

/// Fragments of the methods that a hand-written loop calls to get its next piece of work.
pub(super) const GETTING_WORK: [&str; 7] = [
    "Queue.take",
    "Queue.poll",
    "Deque.take",
    "Deque.poll",
    "SelectorImpl.select",
    "Socket.accept",
    "ServerSocketChannelImpl.accept",
];

/// The packages that implement the JDK's waits, and its queues, futures and other users of them.
const CORE_PACKAGES: [&str; 3] = ["java.", "jdk.", "sun."];

/// Fragments of the methods that release a lock, wait for a notification, and take the lock back.
const NOTIFICATION_WAITS: [&str; 3] =
    ["java.lang.Object.wait", "$ConditionObject.await", "TimeUnit.timedWait"];

/// Whether these methods, leaf first, show code outside the JDK that waits for a notification. A
/// wait that the JDK makes for its caller, as in a queue or in `Thread.join`, does not count.
pub fn is_awaiting_notification(methods: &[&str]) -> bool {
    let is_in_jdk = |name: &&str| CORE_PACKAGES.iter().any(|package| name.starts_with(package));
    let called = methods.iter().copied().take_while(is_in_jdk).last();
    called.is_some_and(|called| NOTIFICATION_WAITS.iter().any(|wait| called.contains(wait)))
}
