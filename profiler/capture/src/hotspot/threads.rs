//! The JVM's list of threads, and how a running thread finds its own entry.

use std::{iter::successors, ops::Range};

use jprof_common::{
    arch::NATIVE,
    layout::LocalSlot,
    memory::{Memory, slot},
};

use super::{Jvm, LayoutError, pthread, vm_structs::VmStructs};
use crate::target::process::Remote;

const MAX_THREADS: usize = 1 << 17;
const ATTEMPTS: usize = 3;

/// Returns the `JavaThread*` of each thread, oldest first.
pub fn list(memory: &Remote, structs: &VmStructs) -> Result<Vec<u64>, LayoutError> {
    let threads: Vec<u64> = if structs.has("JavaThread::_next") {
        let first = structs.pointer(memory, &["Threads::_thread_list"], "threads")?;
        let next = structs.offset(&["JavaThread::_next"])?;
        let chain = successors(Some(first), |thread| memory.field(*thread, next));
        let newest_first: Vec<_> =
            chain.take_while(|thread| *thread != 0).take(MAX_THREADS).collect();
        newest_first.into_iter().rev().collect()
    } else {
        let list = structs.pointer(memory, &["ThreadsSMRSupport::_java_thread_list"], "threads")?;
        let length = memory.field::<i32>(list, structs.offset(&["ThreadsList::_length"])?);
        let array = memory.field(list, structs.offset(&["ThreadsList::_threads"])?);
        let entries = (0..length.unwrap_or(0)).map_while(|index| memory.get(slot(array?, index)));
        entries.take(MAX_THREADS).collect()
    };
    // The first thread is listed before the interpreter is generated, and the second long after.
    if threads.len() < 2 { Err(LayoutError::NotReady("threads")) } else { Ok(threads) }
}

/// Returns the offset of a field that some JDKs have in `JavaThread`, and others in its base class.
pub fn offset(structs: &VmStructs, field: &str) -> Result<u32, LayoutError> {
    structs.offset(&[&format!("JavaThread::{field}"), &format!("Thread::{field}")])
}

pub fn stack(jvm: &Jvm, memory: &Remote, thread: u64) -> Range<u64> {
    let base: u64 = memory.field(thread, jvm.layout.thread.stack_base).unwrap_or(0);
    let size = offset(&jvm.structs, "_stack_size").ok().and_then(|it| memory.field(thread, it));
    base.saturating_sub(size.unwrap_or(0))..base
}

/// Returns where HotSpot's pthread key keeps a thread's `Thread*`. The slot is unknown if glibc stores
/// the key out of line.
pub fn local_slot(memory: &Remote, structs: &VmStructs) -> Result<LocalSlot, LayoutError> {
    let os_thread = structs.offset(&["Thread::_osthread", "JavaThread::_osthread"])?;
    let pthread_id = structs.offset(&["OSThread::_pthread_id"])?;
    let find = |thread: &u64| {
        let pthread = memory.field(memory.field(*thread, os_thread)?, pthread_id)?;
        pthread::slot_with(memory, NATIVE.processor, pthread, *thread)
    };
    // Threads start and end meanwhile, which can cut a linked list short before it reaches the
    // long-lived threads.
    for _ in 0..ATTEMPTS {
        if let Some(slot) = list(memory, structs)?.iter().take(4).filter_map(find).min() {
            return Ok(slot);
        }
    }
    Ok(LocalSlot::default())
}
