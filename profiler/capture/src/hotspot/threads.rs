//! The JVM's list of threads, and how a running thread finds its own entry.

use std::{iter::successors, ops::Range};

use jprof_common::{
    arch::{NATIVE, Processor},
    memory::{Memory, slot},
};

use super::{Jvm, LayoutError, vm_structs::VmStructs};
use crate::target::process::Remote;

const MAX_THREADS: usize = 1 << 17;
const ATTEMPTS: usize = 3;
/// glibc's first block of thread-specific data and musl's whole table lie this near the pthread.
const LOCAL_SEARCH_WORDS: i32 = 288;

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

/// Returns where HotSpot's pthread key keeps a thread's `Thread*`, in words from the thread
/// pointer, or zero if the key is stored out of line.
pub fn local_slot(memory: &Remote, structs: &VmStructs) -> Result<i32, LayoutError> {
    let os_thread = structs.offset(&["Thread::_osthread", "JavaThread::_osthread"])?;
    let pthread_id = structs.offset(&["OSThread::_pthread_id"])?;
    // The first match is the key's, because glibc also keeps the start routine's argument further
    // on.
    let first_place = |thread: &u64| {
        let pthread = memory.field(memory.field(*thread, os_thread)?, pthread_id)?;
        let holds_it = |index: &i32| memory.get(slot(pthread, *index)) == Some(*thread);
        Some((1..LOCAL_SEARCH_WORDS).find(holds_it)? - words_to_thread_pointer(memory, pthread)?)
    };
    // Threads start and end meanwhile, which can cut a linked list short before it reaches the
    // long-lived threads.
    for _ in 0..ATTEMPTS {
        if let Some(index) = list(memory, structs)?.iter().take(4).filter_map(first_place).min() {
            return Ok(index);
        }
    }
    Ok(0)
}

/// Returns the distance from a `pthread_t` to the thread pointer. On x86-64 they are the same. On
/// aarch64 the pthread's structure ends at the thread pointer.
fn words_to_thread_pointer(memory: &Remote, pthread: u64) -> Option<i32> {
    /// musl's structure begins with its own address, and has had this size since musl 1.2.
    const MUSL_WORDS: i32 = 25;
    const MAX_STATIC_STORAGE_BYTES: u64 = 64 << 10;
    if NATIVE.processor == Processor::X86_64 {
        return Some(0);
    }
    if memory.get(pthread) == Some(pthread) {
        return Some(MUSL_WORDS);
    }
    // At the thread pointer, glibc has a pointer to the table of each module's thread-local
    // storage. The first module's storage follows closely.
    (0..2 * LOCAL_SEARCH_WORDS).step_by(2).find(|index| {
        let address = slot(pthread, *index);
        let first = memory.get(address).and_then(|table| memory.get::<u64>(slot(table, 2)));
        let distance = first.map(|first| first.wrapping_sub(address));
        memory.get(slot(address, 1)) == Some(0u64)
            && distance.is_some_and(|it| (16..MAX_STATIC_STORAGE_BYTES).contains(&it))
    })
}
