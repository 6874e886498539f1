//! The virtual threads of a dump that are on no carrier.

use super::Thread;
use crate::{
    hotspot::{Awaited, AwaitedLocks, JavaThread, Jvm, Objects, OwnerHint, VirtualThreads},
    unwind::symbolize::virtual_thread_name,
};

/// The most virtual threads in a dump, since the JVM is stopped while they are read.
const MAX_THREADS: usize = 20_000;

pub struct Found {
    pub thread: Thread,
    pub awaited: Option<Awaited>,
    pub owner_hints: Vec<OwnerHint>,
    /// The address of the thread's continuation, or `None` if the thread has not run yet.
    pub continuation: Option<u64>,
}

/// Returns the unmounted virtual threads, oldest first, and notes on those that are left out.
pub fn threads(jvm: &Jvm, java_threads: &[JavaThread]) -> (Vec<Found>, Vec<String>) {
    let Some(all) = VirtualThreads::find(jvm) else { return Default::default() };
    let (objects, addresses) =
        (Objects::new(jvm), Vec::from_iter(java_threads.iter().map(|it| it.address)));
    let sampled = all.sample(&objects, &addresses, MAX_THREADS);
    let (listed, total) =
        (sampled.len(), sampled.iter().map(|it| it.1).sum::<f64>().round() as usize);
    let notes = [
        all.limitation.map(|reason| format!("unmounted virtual threads are left out: {reason}")),
        (listed < total).then(|| {
            format!("only {listed} of {total} virtual threads are listed, drawn at random")
        }),
    ];
    let mut unmounted =
        Vec::from_iter(sampled.iter().filter_map(|it| all.unmounted(&objects, it.0)));
    unmounted.sort_by_key(|thread| thread.id);
    let mut locks = AwaitedLocks::new(&objects, &addresses);
    let found = unmounted.into_iter().map(|it| Found {
        thread: Thread {
            name: virtual_thread_name(&objects, it.object).unwrap_or_default(),
            java_id: Some(it.id),
            unmounted: true,
            state: Some(it.state),
            ..Thread::default()
        },
        awaited: locks.of(it.object, it.state, it.monitor),
        owner_hints: it.owner_hints(&objects),
        continuation: it.continuation,
    });
    (found.collect(), notes.into_iter().flatten().collect())
}
