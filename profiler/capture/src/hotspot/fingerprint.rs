//! Tells whether an unmounted virtual thread has run between two looks, without walking its stack.
//!
//! The JVM does not count how often a thread was mounted. But a thread that runs nearly always
//! changes a word in its frames, such as a loop's counter, a deadline or a reference.

use std::{
    hash::{BuildHasher, Hasher},
    iter::successors,
};

use foldhash::fast::FixedState;
use jprof_common::{arch::METHOD_SLOT, heap, layout::JvmLayout, memory::Memory};

use super::{Objects, State, Unmounted};

/// Only the newest frames of a deeper stack are compared.
const MAX_WORDS_OF_CHUNK: u32 = 4096;
const MAX_CHUNKS: usize = 8;
/// The newest frame's saved frame pointer and its pc lie just before the chunk's sp.
const WORDS_BEFORE_SP: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub state: State,
    /// A hash of the frames' positions in the code, which no collection changes.
    pub place: u64,
    /// A hash of all words of the frames.
    pub content: u64,
    /// The [`heap::epoch`] in which the frames were read.
    pub epoch: u16,
}

/// What has happened to a thread between two of its fingerprints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    /// The thread waits in the same place, but a collection may have rewritten its references. So
    /// it cannot be told whether the thread has run and come back.
    Collected,
    HasRun,
}

impl Fingerprint {
    /// Returns `None` if the thread has no frames yet, or they cannot be read.
    pub fn of(objects: &Objects<'_>, thread: &Unmounted) -> Option<Self> {
        let layout = &objects.jvm.layout;
        let fields = &layout.continuation;
        let follow =
            |object, field| Some(objects.newest_copy(objects.reference_at(object, field)?));
        let tail = follow(objects.newest_copy(thread.continuation?), fields.tail)?;
        let chunks = successors(Some(tail), |chunk| follow(*chunk, fields.chunk_parent));
        let mut place = FixedState::default().build_hasher();
        let mut content = FixedState::default().build_hasher();
        for chunk in chunks.take(MAX_CHUNKS) {
            let bytes = frames_in(objects, chunk)?;
            content.write(&bytes);
            hash_place(bytes.as_chunks().0, layout, &mut place);
        }
        let epoch = heap::epoch(&objects.memory, layout);
        Some(Self { state: thread.state, place: place.finish(), content: content.finish(), epoch })
    }

    pub fn change_since(&self, earlier: &Self) -> Change {
        if (self.state, self.place) != (earlier.state, earlier.place) {
            Change::HasRun
        } else if self.content == earlier.content {
            Change::None
        } else if self.epoch != earlier.epoch {
            Change::Collected
        } else {
            Change::HasRun
        }
    }
}

/// Returns the bytes of the frames in a stack chunk, the newest first.
fn frames_in(objects: &Objects<'_>, chunk: u64) -> Option<Vec<u8>> {
    let (memory, fields) = (&objects.memory, &objects.jvm.layout.continuation);
    let sp: u32 = memory.field(chunk, fields.chunk_sp)?;
    let mut bottom: u32 = memory.field(chunk, fields.chunk_bottom)?;
    if fields.chunk_size != 0 {
        bottom = memory.field::<u32>(chunk, fields.chunk_size)?.checked_sub(bottom)?;
    }
    if sp >= bottom {
        return Some(Vec::new());
    }
    let first = sp.checked_sub(WORDS_BEFORE_SP)?;
    let start = chunk.wrapping_add(u64::from(fields.chunk_stack) + 8 * u64::from(first));
    memory.bytes(start, 8 * u64::from((bottom - first).min(MAX_WORDS_OF_CHUNK)))
}

/// Hashes every word that points into the code cache, and so every return address. All interpreted
/// frames have much the same return address, so their method and bytecode pointer are added.
fn hash_place(words: &[[u8; 8]], layout: &JvmLayout, hasher: &mut impl Hasher) {
    let word_at = |index: usize| words.get(index).map_or(0, |it| u64::from_le_bytes(*it));
    for (index, word) in words.iter().enumerate().skip(1) {
        let word = u64::from_le_bytes(*word);
        if !layout.code_cache.contains(word) {
            continue;
        }
        hasher.write_usize(index);
        hasher.write_u64(word);
        if layout.interpreter.contains(word) {
            // A chunk stores the frame pointer as a number of words from the slot that holds it.
            let frame = (index - 1).wrapping_add(word_at(index - 1) as usize);
            for slot in [METHOD_SLOT, layout.bytecode_pointer_slot] {
                hasher.write_u64(word_at(frame.wrapping_add_signed(slot as isize)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jprof_common::layout::AddressRange;

    use super::*;

    const INTERPRETER: u64 = 0x7f00_0000_0000;
    const COMPILED: u64 = INTERPRETER + 0x10_0000;
    const METHOD: u64 = 0x7e00_0000_0000;
    const OBJECT: u64 = 0xc000_0000;

    /// Hashes a compiled frame and its interpreted caller, after `change` has altered their words.
    fn place(change: impl FnOnce(&mut [u64; 14])) -> u64 {
        let layout = JvmLayout {
            code_cache: AddressRange { start: INTERPRETER, length: 0x100_0000 },
            interpreter: AddressRange { start: INTERPRETER, length: 0x1000 },
            bytecode_pointer_slot: -8,
            ..JvmLayout::default()
        };
        // The caller's frame pointer is at the index 13.
        let mut words =
            [0, COMPILED, OBJECT, 10, INTERPRETER + 8, METHOD + 64, 0, 0, 0, 0, METHOD, 0, 0, 0];
        change(&mut words);
        let mut hasher = FixedState::default().build_hasher();
        hash_place(&words.map(u64::to_le_bytes), &layout, &mut hasher);
        hasher.finish()
    }

    #[test]
    fn a_moved_object_leaves_the_place_as_it_is() {
        assert_eq!(place(|words| words[2] += 0x1000), place(|_| {}));
    }

    #[test]
    fn another_call_site_or_interpreted_method_or_bytecode_is_another_place() {
        for index in [1, 5, 10] {
            assert_ne!(place(|words| words[index] += 8), place(|_| {}), "word {index}");
        }
    }

    #[test]
    fn changed_frames_mean_that_the_thread_has_run_unless_a_collection_came_between() {
        let state = State::Parked { is_timed: false };
        let earlier = Fingerprint { state, place: 1, content: 1, epoch: 1 };
        for (later, expected) in [
            (Fingerprint { epoch: 2, ..earlier }, Change::None),
            (Fingerprint { content: 2, ..earlier }, Change::HasRun),
            (Fingerprint { content: 2, epoch: 2, ..earlier }, Change::Collected),
            (Fingerprint { place: 2, content: 2, epoch: 2, ..earlier }, Change::HasRun),
            (Fingerprint { state: State::Runnable, ..earlier }, Change::HasRun),
        ] {
            assert_eq!(later.change_since(&earlier), expected, "{later:?}");
        }
    }
}
