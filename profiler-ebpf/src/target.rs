//! Gives the unwinder access to the current process: its memory, its mappings and its unwind rules.

use aya_ebpf::{helpers::generated::bpf_probe_read_user, maps::lpm_trie::Key};
use jprof_common::{
    layout::JvmLayout,
    memory::Memory,
    record::PAGE_BYTES,
    rule::{ChunkKey, CodeId, Mapping, MappingKey, Rule, RuleKind},
    unwind::Target,
    wrap,
};

use crate::{
    maps::{CHUNKS, MAPPINGS, RULES},
    task,
};

const PAGE_WORDS: usize = PAGE_BYTES / 8;

pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        // SAFETY: the helper writes no more than the slice holds, and checks the address itself.
        let status = unsafe {
            bpf_probe_read_user(into.as_mut_ptr().cast(), into.len() as u32, address as _)
        };
        (status == 0).then_some(())
    }
}

/// Returns HotSpot's `Thread*` for a task of the current process, or zero if it has none.
#[inline(always)]
pub fn java_thread(layout: &JvmLayout, task: u64) -> u64 {
    let read = |pointer| layout.thread.local_slot.read(&UserMemory, pointer);
    task::thread_pointer_of(task).and_then(read).unwrap_or(0)
}

/// A cached copy of the stack, from one word to the end of that word's page. If the word is
/// readable, so is the rest of its page.
#[repr(C)]
pub struct StackWindow {
    start: u64,
    length: u64,
    words: [u64; PAGE_WORDS],
}

impl StackWindow {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
    }
}

impl Memory for StackWindow {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        UserMemory.read(address, into)
    }
}

impl Target for StackWindow {
    #[inline(always)]
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        if address.wrapping_sub(self.start) >= self.length {
            let length = wrap::<PAGE_BYTES>(!address as usize) + 1;
            self.length = 0;
            UserMemory.read(address, &mut bytemuck::bytes_of_mut(&mut self.words)[..length])?;
            (self.start, self.length) = (address, length as u64);
        }
        Some(self.words[wrap::<PAGE_WORDS>(address.wrapping_sub(self.start) as usize / 8)])
    }

    #[inline(always)]
    fn cached_stack_word(&mut self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.length).then(|| self.words[wrap::<PAGE_WORDS>(offset as usize / 8)])
    }

    #[inline(always)]
    fn stack_bytes(&self, address: u64, into: &mut [u8]) -> Option<()> {
        UserMemory.read(address, into)
    }

    #[inline(always)]
    fn mapping(&mut self, layout: &JvmLayout, pc: u64) -> Option<Mapping> {
        for common in &layout.common_libraries {
            if common.range.contains(pc) {
                return Some(common.mapping);
            }
        }
        MAPPINGS.get(Key::new(MappingKey::BITS, MappingKey::new(layout.id, pc))).copied()
    }

    #[inline(always)]
    fn rule(&mut self, code: CodeId, offset: u64, _interrupted: bool, into: &mut Rule) {
        into.kind = RuleKind::UNKNOWN;
        // SAFETY: the map is preallocated, so the memory stays valid. An entry that is replaced
        // during this search can give a wrong rule, which is as safe to follow as a guess.
        let Some(chunk) = (unsafe { CHUNKS.get(ChunkKey::new(code, offset)) }) else { return };
        if let Some(rule) = RULES.get(chunk.rule_at(offset).into()) {
            *into = *rule;
        }
    }
}
