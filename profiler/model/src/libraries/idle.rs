//! Tells from a blocked thread's Java methods whether it merely has no work. Summaries hide idle
//! time, so a wait counts as idle only where the stack leaves no doubt.
//!
//! Every list of methods here is leaf first.

use super::{
    INDEX, WorkLoop,
    jdk::{GETTING_WORK, LISTENING},
    origin::{Origin, is_lambda_class, origin},
};
use crate::frames::StackTable;

/// While a library's own thread has no work, it has at most this many frames outside the runtime.
const MAX_IDLE_LIBRARY_FRAMES: usize = 8;
/// In a hand-written loop, at most this many methods outside the runtime lead to the call of the
/// queue or selector.
const MAX_LOOP_FRAMES: usize = 2;

/// Whether any of the names contains any of the fragments.
pub fn has_any(names: &[&str], fragments: &[&str]) -> bool {
    names.iter().any(|name| fragments.iter().any(|fragment| name.contains(fragment)))
}

/// Whether these methods are those in which a known pool, event loop or consumer waits for work.
pub fn is_awaiting_work(methods: &[&str]) -> bool {
    let waits_in = |WorkLoop { method, waits_through }: &WorkLoop| {
        let is_part_of_wait = |name: &&&str| {
            *name != method && (name.starts_with(waits_through) || origin(name) == Origin::Runtime)
        };
        methods.iter().find(|name| !is_part_of_wait(name)) == Some(method)
    };
    has_any(methods, &INDEX.idle_places) || INDEX.work_loops.iter().any(waits_in)
}

/// Whether the stack is that of the loop in which a pool or a poller looks for work.
pub fn is_between_tasks(table: &StackTable, stack: u32) -> bool {
    let methods = table.lines(stack).filter(|line| line.kind.is_java());
    is_awaiting_work(&Vec::from_iter(methods.map(|line| line.function.name.as_str())))
}

/// Whether the whole stack of a thread is that of a library's housekeeping, or of a hand-written
/// loop over a queue or a selector.
pub fn is_idle_loop(methods: &[&str], is_io: bool) -> bool {
    let depth = methods.iter().take_while(|name| origin(name) == Origin::Runtime).count();
    let (in_runtime, callers) = methods.split_at(depth);
    let callers =
        Vec::from_iter(callers.iter().map(|it| origin(it)).filter(|it| *it != Origin::Runtime));
    let is_listening = is_io && has_any(in_runtime, &LISTENING);
    if is_io && !is_listening {
        return false;
    }
    // Only the runtime's outermost method counts, since the JDK also uses queues and selectors
    // within calls that wait for a result, such as a stream's `read`.
    let called = in_runtime.iter().rfind(|name| !is_lambda_class(name));
    let is_loop = called.is_some_and(|called| has_any(&[called], &GETTING_WORK))
        && callers.len() <= MAX_LOOP_FRAMES;
    let is_housekeeping =
        !callers.contains(&Origin::Application) && callers.len() <= MAX_IDLE_LIBRARY_FRAMES;
    // A task in a thread pool is never an idle loop. If it waits for a queue, that may be a pool of
    // database connections, and not a queue of work.
    let is_task = has_any(methods, &INDEX.task_runners);
    (is_housekeeping && is_listening) || (!is_task && (is_housekeeping || is_loop))
}
