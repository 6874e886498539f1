//! Walks the frozen frames of a virtual thread, which are those that are still in the heap.
//!
//! When a virtual thread resumes, only its newest frames are thawed, which means copied back to the
//! stack. The oldest of those returns to a barrier. The other frames lie in a list of chunks, where
//! they are laid out as on a stack. After the last chunk comes the entry frame that the carrier
//! called.

use bytemuck::{Pod, Zeroable};

use super::{Arrival, Start, Step, Target, Walk, word};
use crate::{
    arch,
    code_cache::{BLOB_NATIVE_METHOD, Blob},
    forwarding::UntriedViews,
    heap,
    layout::JvmLayout,
    memory::{Memory, slot},
    record::{END_FRAMES, Frame, FrameKind, MAX_FRAMES, Outcome},
};

/// The positions of two fields of a `ContinuationEntry`, in words. An empty member takes the first
/// word. No JDK exports these.
const ENTRY_PARENT: i32 = 1;
const ENTRY_CONTINUATION: i32 = 2;
/// The oldest frame of a chunk ends within this many bytes of the chunk's bottom.
const BOTTOM_SLACK: u64 = 16;
/// ZGC without generations maps the heap several times, and keeps the view in the bits above these.
/// Addresses are compared without those bits.
const ADDRESS_BITS: u32 = 42;

/// The phases of a walk follow, and code relies on their order. In this one, it is on the stack.
const ON_STACK: u32 = 0;
/// The walk is at a frame in a chunk.
const IN_CHUNK: u32 = 1;
/// The walk is about to follow the reference to the next chunk.
const AT_LINK: u32 = 2;
/// The walk is about to check a chunk, and to enter it.
const BEFORE_CHUNK: u32 = 3;
/// The walk has passed a chunk's last frame, and is about to check the chunk again.
const AFTER_CHUNK: u32 = 4;
/// A chunk could not be read. The walk tries another view of the heap, or else adds a gap.
const AT_GAP: u32 = 5;
/// The walk is about to add the entry frame, and to go on in the carrier's frames.
const AT_ENTRY: u32 = 6;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct FrozenFrames {
    entry: u64,
    continuation: u64,
    /// The address of the current chunk or, in the phase `AT_LINK`, of the reference to it.
    chunk: u64,
    bottom: u64,
    phase: u32,
    /// How many frames the walk had before it entered this chunk.
    depth_before: u32,
    is_late: u16,
    /// A chunk is read in the same way as a stack, which knows nothing of ZGC's views. So the whole
    /// chunk is tried again through each view.
    views: UntriedViews,
    /// The depth of the frame that has called `Continuation.doYield` to be frozen, or zero.
    yielding: u32,
}

impl FrozenFrames {
    #[inline(always)]
    pub fn begin(&mut self, start: &Start) {
        (self.entry, self.phase) = (start.continuation_entry, ON_STACK);
        (self.is_late, self.yielding) = (start.is_late as u16, 0);
    }

    /// Notes whether the frame at `depth` is that of `Continuation.doYield`, which is the only
    /// native method with a frame of just two words.
    #[inline(always)]
    pub fn note_blob(&mut self, blob: &Blob, depth: u32) {
        if blob.kind == BLOB_NATIVE_METHOD && blob.frame_bytes == 16 {
            self.yielding = depth + 1;
        }
    }

    #[inline(always)]
    pub fn is_on_stack(&self) -> bool {
        self.phase == ON_STACK
    }

    #[inline(always)]
    pub fn is_between_frames(&self) -> bool {
        self.phase > IN_CHUNK
    }

    /// Turns a saved frame pointer or sp into an address. A chunk can move, so its frames store
    /// such values as a number of words from `base`.
    #[inline(always)]
    pub fn link(&self, base: u64, stored: u64) -> u64 {
        if self.is_on_stack() { stored } else { base.wrapping_add(stored.wrapping_mul(8)) }
    }

    /// Checks that the chunk belongs to this continuation, since the collector may have given its
    /// address to another thread's chunk. An old copy of the chunk refers to an old copy of the
    /// continuation, which is recognised by having the same task.
    #[inline(always)]
    fn check_owner(&self, memory: &impl Memory, layout: &JvmLayout) -> Option<()> {
        let is_same = |a: u64, b: u64| (a ^ b) << (u64::BITS - ADDRESS_BITS) == 0;
        let fields = &layout.continuation;
        let owner = heap::reference(memory, &layout.heap, self.chunk, fields.chunk_owner)?;
        if is_same(owner, self.continuation) {
            return Some(());
        }
        let task_of = |it| heap::stored_reference(memory, &layout.heap, it, fields.target);
        let task = task_of(owner)?;
        (task != 0 && is_same(task, task_of(self.continuation)?)).then_some(())
    }
}

impl Walk {
    /// Begins a walk at the newest frame of a continuation that is mounted on no thread.
    pub fn begin_unmounted(&mut self, layout: &JvmLayout, continuation: u64) {
        self.begin(&Start::default());
        let frozen = &mut self.frozen;
        (frozen.continuation, frozen.depth_before) = (continuation, 0);
        frozen.chunk = continuation.wrapping_add(layout.continuation.tail.into());
        (frozen.views, frozen.phase) = (UntriedViews::NONE, AT_LINK);
    }

    /// Leaves a frame whose pc is in a stub that thaws frames, or at the barrier that leads there.
    #[inline(always)]
    pub(super) fn leave_thawed(
        &mut self,
        target: &mut impl Target,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Step {
        let frozen = &mut self.frozen;
        if frozen.entry == 0 {
            return Err(Outcome::BadFrame);
        }
        // This entry belongs to a nested continuation, which the walk has already passed.
        if frozen.entry < self.registers.sp() {
            frozen.entry = word(target, frozen.entry, ENTRY_PARENT)?;
            return Ok(());
        }
        if self.registers.pc != layout.continuation.return_barrier {
            frozen.phase = AT_ENTRY;
            return self.push(frames);
        }
        frozen.continuation = word(target, frozen.entry, ENTRY_CONTINUATION)?;
        frozen.depth_before = self.depth;
        self.thawed = self.thawed.min(self.depth.into());
        let tail = layout.continuation.tail;
        frozen.chunk = frozen.continuation.wrapping_add(tail.into());
        frozen.views = UntriedViews::NONE;
        frozen.phase = if tail == 0 || frozen.is_late != 0 { AT_GAP } else { AT_LINK };
        Ok(())
    }

    /// Checks whether the last step has reached the end of the chunk, or has gone wrong in it.
    #[inline(always)]
    pub(super) fn check_position_in_chunk(&mut self, frames: &[Frame; MAX_FRAMES]) {
        let (frozen, sp) = (&mut self.frozen, self.registers.sp());
        if frozen.phase != IN_CHUNK {
            return;
        }
        // Late in a freeze, the frames on the stack are in the chunk too, and must not be given
        // twice.
        let yielding = &frames[Frame::index(frozen.yielding)];
        if frozen.yielding != 0 && self.depth > frozen.depth_before && self.frame == *yielding {
            self.abandon_chunk();
        } else if sp.wrapping_add(BOTTOM_SLACK).wrapping_sub(frozen.bottom) <= 2 * BOTTOM_SLACK {
            frozen.phase = AFTER_CHUNK;
        } else if sp > frozen.bottom || self.arrival != Arrival::COMPLETE {
            self.abandon_chunk();
        }
    }

    /// Drops the frames that came from the current chunk, because they cannot be trusted.
    #[inline(always)]
    pub(super) fn abandon_chunk(&mut self) {
        let frozen = &mut self.frozen;
        // The chunk's frames have overwritten earlier ones in the ring of frames, so the gap must
        // stand for those too.
        if self.depth > frozen.depth_before.max(MAX_FRAMES as u32) {
            frozen.depth_before = frozen.depth_before.min(END_FRAMES as u32);
            frozen.views = UntriedViews::NONE;
        }
        (self.depth, frozen.phase) = (frozen.depth_before, AT_GAP);
    }

    #[inline(always)]
    pub(super) fn step_between_frames<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Step {
        if self.frozen.phase < AT_GAP {
            if self.pass_edge_of_chunk(target, layout).is_none() {
                self.abandon_chunk();
            }
            return Ok(());
        }
        if self.frozen.phase == AT_GAP
            && let Some(chunk) = self.frozen.views.after(&layout.heap.forwarding, self.frozen.chunk)
        {
            (self.frozen.chunk, self.frozen.phase) = (chunk, BEFORE_CHUNK);
            return Ok(());
        }
        if self.frozen.phase == AT_GAP {
            self.frame = Frame::new(FrameKind::FrozenGap, 0, 0, 0);
            self.frozen.phase = AT_ENTRY;
        } else {
            self.frame = Frame::new(FrameKind::ContinuationEntry, 0, 0, 0);
            // Only userspace walks a continuation with no carrier.
            #[cfg(not(target_arch = "bpf"))]
            if self.frozen.entry == 0 {
                return self.push(frames).and(Err(Outcome::Whole));
            }
            (self.frozen.phase, self.anchor.sp) = (ON_STACK, 0);
            let fp = self.frozen.entry.wrapping_add(layout.continuation.entry_bytes.into());
            let caller_fp = word(target, fp, arch::SAVED_FP_SLOT)?;
            let pc = word(target, fp, arch::RETURN_ADDRESS_SLOT)?;
            self.arrive::<T>(slot(fp, 2), pc, caller_fp, Arrival::COMPLETE);
        }
        self.push(frames)
    }

    /// Enters a chunk or leaves it. The owner is checked both times, which catches a chunk that
    /// moved in between.
    #[inline(always)]
    fn pass_edge_of_chunk<T: Target>(&mut self, target: &mut T, layout: &JvmLayout) -> Option<()> {
        let (frozen, fields) = (&mut self.frozen, &layout.continuation);
        if frozen.phase == AT_LINK {
            // The barrier proves that there is a first chunk.
            let is_first = frozen.chunk == frozen.continuation.wrapping_add(fields.tail.into());
            frozen.chunk = heap::reference(target, &layout.heap, frozen.chunk, 0).unwrap_or(0);
            frozen.views = UntriedViews::of(&layout.heap.forwarding, frozen.chunk);
            frozen.phase = if frozen.chunk == 0 && !is_first { AT_ENTRY } else { BEFORE_CHUNK };
            return Some(());
        }
        frozen.check_owner(target, layout)?;
        if frozen.phase == AFTER_CHUNK {
            frozen.chunk = frozen.chunk.wrapping_add(fields.chunk_parent.into());
            (frozen.phase, frozen.depth_before) = (AT_LINK, self.depth);
            return Some(());
        }
        let mut bottom: u32 = target.field(frozen.chunk, fields.chunk_bottom)?;
        if fields.chunk_size != 0 {
            bottom = target.field::<u32>(frozen.chunk, fields.chunk_size)?.wrapping_sub(bottom);
        }
        let top: u32 = target.field(frozen.chunk, fields.chunk_sp)?;
        if top >= bottom {
            frozen.phase = AFTER_CHUNK;
            return Some(());
        }
        let stack = frozen.chunk.wrapping_add(fields.chunk_stack.into());
        let sp = stack.wrapping_add(u64::from(top) * 8);
        (frozen.bottom, frozen.phase) = (stack.wrapping_add(u64::from(bottom) * 8), IN_CHUNK);
        let fp = frozen.link(slot(sp, -2), target.stack_word(slot(sp, -2))?);
        let pc = target.stack_word(slot(sp, -1))?;
        self.arrive::<T>(sp, pc, fp, Arrival::COMPLETE);
        Some(())
    }
}
