//! The name of the thread that a sample came from.

use std::{num::NonZeroUsize, sync::Arc};

use jprof_common::{
    heap,
    record::{FLAG_UTF16_NAME, FLAG_VIRTUAL_NAME, MAX_THREAD_NAME_BYTES, SampleHeader},
};
use lru::LruCache;

use crate::{
    hotspot::{Jvm, Objects, decode_string},
    target::budget::cache::bounded,
};

const CACHED_THREADS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// The kernel's name for a thread keeps at least this much of the start of its Java name.
const SHARED_PREFIX_BYTES: usize = 7;

struct Known {
    thread: u64,
    command: [u8; 16],
    java_bytes: Vec<u8>,
    name: Arc<str>,
}

pub struct ThreadNames(LruCache<u32, Known>);

impl Default for ThreadNames {
    fn default() -> Self {
        Self(bounded(CACHED_THREADS))
    }
}

impl ThreadNames {
    /// Returns the name of a sample's thread. `java_bytes` is the name that the kernel read from
    /// the heap, and is empty if it could not.
    pub fn name(&mut self, jvm: &Jvm, sample: &SampleHeader, java_bytes: &[u8]) -> Arc<str> {
        let is_utf16 = sample.flags & FLAG_UTF16_NAME != 0;
        if sample.flags & FLAG_VIRTUAL_NAME != 0 {
            return decode_string(java_bytes, is_utf16).into();
        }
        let known = self.0.get(&sample.thread_id).filter(|known| {
            // A thread lets go of its `Thread*` and its Java object some time before it ends.
            known.command == sample.command && (known.thread == sample.thread || sample.thread == 0)
        });
        let known = known.map(|known| {
            (known.java_bytes == java_bytes || java_bytes.is_empty(), known.name.clone())
        });
        if let Some((true, name)) = known {
            return name;
        }
        let command = sample.command.split(|byte| *byte == 0).next().unwrap_or_default();
        let name = Some(decode_string(java_bytes, is_utf16));
        let name = name.filter(|name| is_believable(jvm, name, Some(command)));
        let name = name.or_else(|| thread_name(jvm, sample.thread, Some(command)));
        let name = name.map(Arc::from).or(known.map(|(_, name)| name));
        let name = name.unwrap_or_else(|| String::from_utf8_lossy(command).into());
        let (thread, command, java_bytes) = (sample.thread, sample.command, java_bytes.to_vec());
        self.0.put(sample.thread_id, Known { thread, command, java_bytes, name: name.clone() });
        name
    }
}

/// Returns the name of any of HotSpot's `Thread*`s. `command` is the kernel's name for the thread,
/// which a core dump lacks.
pub fn thread_name(jvm: &Jvm, thread: u64, command: Option<&[u8]>) -> Option<String> {
    let java = java_name(jvm, thread).filter(|name| is_believable(jvm, name, command));
    java.or_else(|| vm_name(jvm, thread, command))
}

/// Returns the name of a virtual thread, or `None` if it has none, as most do not.
pub fn virtual_thread_name(objects: &Objects<'_>, thread: u64) -> Option<String> {
    let mut bytes = [0; MAX_THREAD_NAME_BYTES];
    let text = heap::name_of(&objects.memory, &objects.jvm.layout.heap, thread, &mut bytes)?;
    (text.bytes != 0).then(|| decode_string(&bytes[..text.bytes], text.is_utf16))
}

/// Returns whether a name from the heap can be trusted. Under a collector that updates references
/// lazily, any other string may be in the name's place, so it must then agree with the kernel's
/// name.
fn is_believable(jvm: &Jvm, name: &str, command: Option<&[u8]>) -> bool {
    !name.is_empty()
        && (!jvm.remaps_lazily || name == "main" || command.is_none_or(|it| begins_like(name, it)))
}

/// Reads a thread's name from the heap. Unlike the BPF program, this can read pages that are not
/// resident.
fn java_name(jvm: &Jvm, thread: u64) -> Option<String> {
    let mut bytes = [0; MAX_THREAD_NAME_BYTES];
    let text = heap::thread_name(&jvm.memory, &jvm.layout.heap, thread, &mut bytes)?;
    Some(decode_string(&bytes[..text.bytes], text.is_utf16))
}

/// Reads the name of one of the VM's own threads. Nothing says whether a thread has such a name, so
/// the result must agree with the kernel's name. JDK 8 gives the kernel no names, so there it must
/// only look like one.
fn vm_name(jvm: &Jvm, thread: u64, command: Option<&[u8]>) -> Option<String> {
    let name = jvm.vm_thread_name(thread).filter(|name| name.len() >= 3)?;
    let is_plain = name.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    (is_plain && (jvm.version <= 8 || command.is_none_or(|it| begins_like(&name, it))))
        .then_some(name)
}

fn begins_like(name: &str, command: &[u8]) -> bool {
    let ascii = command.iter().take(SHARED_PREFIX_BYTES).take_while(|byte| byte.is_ascii()).count();
    name.as_bytes().starts_with(&command[..ascii]) && (ascii > 0 || !name.is_ascii())
}
