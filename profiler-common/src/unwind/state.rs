//! The types that describe where a walk starts, and how far it has come.

use bytemuck::{Pod, Zeroable};

use crate::{
    arch,
    layout::JvmLayout,
    memory::{Memory, slot},
};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    pub general: [u64; arch::REGISTER_COUNT],
    pub pc: u64,
}

impl Registers {
    #[inline(always)]
    pub fn fill(&mut self, order: arch::Order, words: &[u64]) {
        for (register, word) in order.iter().zip(words) {
            match self.general.get_mut(usize::from(*register)) {
                Some(general) => *general = *word,
                None if *register == arch::PC => self.pc = *word,
                None => {}
            }
        }
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.general[arch::SP as usize]
    }

    #[inline(always)]
    pub fn fp(&self) -> u64 {
        self.general[arch::FP as usize]
    }
}

/// The newest Java frame of a thread that has left Java code. It is unset while `sp` is zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Anchor {
    pub sp: u64,
    /// If this is zero, the pc is in the word below `sp`.
    pub pc: u64,
    pub fp: u64,
}

/// All that a walk needs from the moment of the sample, apart from the stack itself.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Start {
    pub registers: Registers,
    pub anchor: Anchor,
    /// The caller of a function that has a return probe, while the thread is in that function.
    pub probed_caller: Anchor,
    /// The innermost `ContinuationEntry`, or zero while the thread carries no virtual thread.
    pub continuation_entry: u64,
    /// The JVM's list of the frames that the thread is rebuilding to deoptimize them, or zero.
    pub deoptimized: u64,
    /// The pc at which an exception has reached compiled code. The kernel reads it from the thread
    /// only after a walk has failed.
    pub exception_pc: u64,
    pub arrival: Arrival,
    /// Non-zero for a walk that happens after the sample. The frozen frames in the heap may have
    /// been replaced by then.
    pub is_late: u32,
}

impl Start {
    /// Reads the anchor and the other state that HotSpot keeps in `thread`. That pointer may be
    /// null, or one of the VM's own threads, which has no such fields. So the anchor and the
    /// continuation entry count only if they point into the thread's own stack.
    #[inline(always)]
    pub fn read_thread(&mut self, memory: &impl Memory, layout: &JvmLayout, thread: u64) {
        let (offsets, entry) = (&layout.thread, layout.continuation.thread_entry);
        let stack = self.registers.sp()..memory.field(thread, offsets.stack_base).unwrap_or(0);
        let in_stack = |address: Option<u64>| address.filter(|it| stack.contains(it)).unwrap_or(0);
        let anchor = thread.wrapping_add(u64::from(offsets.anchor));
        self.arrival = Arrival::INTERRUPTED;
        self.anchor.sp = in_stack(memory.field(anchor, offsets.anchor_sp));
        if self.anchor.sp != 0 {
            self.anchor.pc = memory.field(anchor, offsets.anchor_pc).unwrap_or(0);
            self.anchor.fp = memory.field(anchor, offsets.anchor_fp).unwrap_or(0);
        }
        self.continuation_entry =
            if entry == 0 { 0 } else { in_stack(memory.field(thread, entry)) };
        self.deoptimized = match offsets.deoptimized {
            0 => 0,
            list => memory.field(thread, list).unwrap_or(0),
        };
        // The list counts only if the thread is in generated code, or was called from there. The
        // JVM clears the anchor's sp for part of a deoptimization, but leaves its pc.
        if self.deoptimized != 0
            && !layout.code_cache.contains(self.registers.pc)
            && !layout.code_cache.contains(memory.field(anchor, offsets.anchor_pc).unwrap_or(0))
        {
            self.deoptimized = 0;
        }
    }

    /// Moves the start to the newest Java frame, if there is one, which leaves out the VM's frames
    /// that it has called.
    #[inline(always)]
    pub fn move_to_anchor(&mut self, memory: &impl Memory) {
        let Anchor { sp, pc, fp } = self.anchor;
        if sp != 0 {
            self.registers.pc = if pc == 0 { memory.get(slot(sp, -1)).unwrap_or(0) } else { pc };
            self.registers.general[arch::SP as usize] = sp;
            self.registers.general[arch::FP as usize] = fp;
            (self.anchor.sp, self.arrival) = (0, Arrival::COMPLETE);
        }
    }
}

/// A point above the last guess of a walk. A second walk that arrives here would go on as the first
/// did, so it needs no more of the stack. It is unset while `sp` is zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Rejoin {
    pub sp: u64,
    pub pc: u64,
    pub fp: u64,
    /// How many frames lie below this point.
    pub depth: u64,
}

/// How the walk came to its pc, which decides how much it may assume there.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Arrival(u32);

impl Arrival {
    /// The sample or a signal has interrupted the frame, which can happen at any instruction.
    pub const INTERRUPTED: Self = Self(0);
    /// The frame has called a stub. That may be a leaf call, which can be made with anything on the
    /// stack.
    pub const FROM_STUB: Self = Self(1);
    /// The frame has called a library, either by a leaf call or with the anchor set.
    pub const FROM_NATIVE: Self = Self(2);
    /// The walk came from a Java frame or through an anchor, so this frame is complete.
    pub const COMPLETE: Self = Self(3);
}
