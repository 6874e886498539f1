//! A short cut through the commonest frames. It gives what single steps would, in fewer
//! instructions, but is too much for an older verifier to follow at each step.

use super::{Arrival, Target, Walk};
use crate::{
    layout::JvmLayout,
    memory::slot,
    record::{Frame, FrameKind, MAX_DEPTH, MAX_FRAMES},
};

const FRAMES_AT_ONCE: usize = 16;

impl Walk {
    /// Passes complete compiled frames whose nmethods are remembered. Call it before a step.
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
        if self.depth() > MAX_DEPTH - FRAMES_AT_ONCE {
            return;
        }
        for _ in 0..FRAMES_AT_ONCE {
            if self.pass_compiled(target, layout, frames).is_none() {
                break;
            }
        }
    }

    #[inline(always)]
    fn pass_compiled<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Option<()> {
        let pc = self.registers.pc;
        let blob = self.blobs.remembered_method(target, layout, pc, &self.stamps)?;
        let offset = pc.wrapping_sub(blob.address) as u32;
        if blob.frame_bytes == 0 || blob.is_deopt_handler(offset) {
            return None;
        }
        let sp = self.registers.sp().wrapping_add(blob.frame_bytes.into());
        let [fp, pc] = target.stack_pair(slot(sp, -2))?;
        frames[Frame::place(self.depth)] =
            Frame::new(FrameKind::Compiled, blob.address, blob.identity, offset);
        self.depth += 1;
        self.arrive::<T>(sp, pc, fp, Arrival::COMPLETE);
        Some(())
    }
}
