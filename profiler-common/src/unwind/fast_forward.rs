//! A fast path through the commonest frames. It gives the same result as single steps would, in
//! fewer instructions.

use super::{Arrival, Target, Walk};
use crate::{
    layout::JvmLayout,
    memory::slot,
    opaque,
    record::{END_FRAMES, Frame, FrameKind, MAX_DEPTH, MAX_FRAMES},
};

const FRAMES_AT_ONCE: usize = 16;

impl Walk {
    /// Walks a run of complete compiled frames whose nmethods are in the cache. Call it before a
    /// step.
    #[inline(always)]
    pub fn fast_forward<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) {
        if self.arrival != Arrival::COMPLETE || !self.frozen.is_on_stack() || self.lacks_rejoin() {
            return;
        }
        let first = Frame::index(self.depth);
        // The frames are written to one contiguous slice, so they must not reach the index at which
        // the ring of frames wraps around.
        let is_near_wrap = first % END_FRAMES > END_FRAMES - FRAMES_AT_ONCE;
        if is_near_wrap || self.depth() > MAX_DEPTH - FRAMES_AT_ONCE {
            return;
        }
        let run = frames.get_mut(opaque(first)..);
        let Some(run) = run.and_then(<[Frame]>::first_chunk_mut::<FRAMES_AT_ONCE>) else {
            return;
        };
        // Local variables can stay in registers, which the walk's own fields cannot.
        let (mut sp, mut pc, mut passed) = (self.registers.sp(), self.registers.pc, 0);
        for frame in run {
            let Some(blob) = self.blobs.cached_method(target, layout, pc, &self.stamps) else {
                break;
            };
            let offset = pc.wrapping_sub(blob.address) as u32;
            if blob.frame_bytes == 0 || blob.is_deopt_handler(offset) {
                break;
            }
            let above = sp.wrapping_add(blob.frame_bytes.into());
            let Some(caller) = target.cached_stack_word(slot(above, -1)) else { break };
            *frame = Frame::new(FrameKind::Compiled, blob.address, blob.identity, offset);
            (sp, pc, passed) = (above, caller & T::ARCH.address_mask, passed + 1);
        }
        if passed != 0
            && let Some(fp) = target.cached_stack_word(slot(sp, -2))
        {
            self.depth += opaque(passed) as u32;
            self.arrive::<T>(sp, pc, fp, Arrival::COMPLETE);
        }
    }
}
