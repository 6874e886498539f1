//! Finds the channels of Netty's event loops, for the servers that are built on Netty.

use crate::hotspot::heap::Heap;

/// Returns the event loop that a thread with this task runs, if it runs one.
pub fn event_loop(heap: &Heap<'_>, task: u64) -> Option<u64> {
    let executor = heap.get(heap.get(task, "runnable").unwrap_or(task), "val$eventExecutor")?;
    // Netty's other executors have no channels. Another library's copy of Netty has another package.
    let is_event_loop = heap.has_field(executor, "tailTasks")
        && heap.class_name(executor)?.starts_with("io/netty/");
    is_event_loop.then_some(executor)
}

/// Returns an event loop's channels, or `None` if its transport is neither NIO nor epoll.
pub fn channels(heap: &Heap<'_>, event_loop: u64) -> Option<Vec<u64>> {
    // Netty 4.2 has moved the table to a handler, and has put a registration before each channel.
    let owner = heap.get(event_loop, "ioHandler").unwrap_or(event_loop);
    let entries = match heap.get(owner, "unwrappedSelector") {
        Some(selector) => heap.attachments(selector)?,
        None => {
            let table = heap.any_of(owner, &["channels", "registrations"])?;
            match heap.value::<i32>(table, "size")? {
                0 => Vec::new(),
                _ => heap.elements(heap.get(table, "values")?)?,
            }
        }
    };
    let channel = |entry| heap.follow(entry, &["handle", "this$0"]).unwrap_or(entry);
    Some(entries.into_iter().map(channel).collect())
}
