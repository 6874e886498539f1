//! Tells from a thread's Java methods what kind of work the thread does.

use super::{INDEX, idle::has_any};

/// Whether a server is working on a client's call here. A pool's thread that only helps with the
/// call is not.
pub fn is_serving(methods: &[&str]) -> bool {
    has_any(methods, &INDEX.servers)
}

pub fn is_event_loop(methods: &[&str]) -> bool {
    has_any(methods, &INDEX.event_loops)
}

/// Whether the thread does one task each time that it wakes, as a timer does.
pub fn is_scheduled(methods: &[&str]) -> bool {
    has_any(methods, &INDEX.schedulers)
}

/// Whether the thread fetches a batch of messages here.
pub fn is_consumer(methods: &[&str]) -> bool {
    has_any(methods, &INDEX.consumers)
}

/// Whether a wait here is one for another server, although another thread watches the socket.
pub fn awaits_reply(methods: &[&str]) -> bool {
    has_any(methods, &INDEX.reply_waits)
}

/// Whether a wait here is one for a client's socket, although another thread watches that socket.
pub fn awaits_socket(methods: &[&str]) -> bool {
    has_any(methods, &INDEX.socket_waits)
}

/// Whether a thread pool has called these methods as a task.
pub fn is_in_task(methods: &[&str]) -> bool {
    has_any(methods, &INDEX.task_runners)
}
