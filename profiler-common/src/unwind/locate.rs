//! The first half of a step, which finds the code that the pc is in, and so decides how to get to
//! the frame's caller.

use super::{Anchor, Arrival, Next, Target, Walk};
use crate::{
    arch,
    code_cache::{BLOB_JAVA_METHOD, BLOB_STUB, Search},
    layout::JvmLayout,
    record::{Frame, FrameKind, MAX_FRAMES, Outcome},
    rule::{CodeId, Mapping, RuleKind},
};

impl Walk {
    /// Finds what code the pc is in, and prepares its frame.
    #[inline(always)]
    pub(super) fn locate(
        &mut self,
        target: &mut impl Target,
        layout: &JvmLayout,
    ) -> Result<Next, Outcome> {
        let (pc, arrival) = (self.registers.pc, self.arrival);
        if !layout.code_cache.contains(pc) {
            return self.locate_native(target, layout);
        }
        let is_anchored = arrival == Arrival::FROM_NATIVE && self.has_anchor();
        self.frame = Frame::new(FrameKind::Stub, pc, 0, 0);
        if layout.interpreter.contains(pc) {
            if is_anchored {
                return Ok(Next::FollowAnchor);
            }
            if arrival == Arrival::COMPLETE {
                return Ok(Next::Interpreted);
            }
            let code = CodeId { owner: layout.id, identity: 0, address: layout.interpreter.start };
            return Ok(Next::LookUp(code, pc - code.address));
        }
        if pc == layout.call_stub_return {
            return Ok(Next::Entry);
        }
        if layout.continuation.stubs.contains(pc) {
            return if self.frozen.is_on_stack() {
                Ok(Next::Thawed)
            } else {
                Err(Outcome::BadFrame)
            };
        }
        let blob = match self.blobs.find(target, layout, pc, &self.stamps, &mut self.seen_code) {
            Search::Found(blob) => blob,
            Search::Unfinished => return Ok(Next::Nothing),
            Search::Missing => return Err(Outcome::UnknownCode),
        };
        // A stub with no frame size, such as that of an upcall, lies among the native frames.
        if is_anchored && blob.frame_bytes != 0 {
            return Ok(Next::FollowAnchor);
        }
        if blob.is_unnamed != 0 && self.frozen.is_on_stack() {
            (self.guessed_at, self.rejoin.sp) = (self.registers.sp(), 0);
        }
        self.frozen.note_blob(blob, self.depth);
        let offset = pc.wrapping_sub(blob.address) as u32;
        (self.frame_bytes, self.blob_bytes) = (blob.frame_bytes.into(), blob.size);
        self.frame.identity = blob.identity;
        if blob.kind != BLOB_STUB {
            if blob.kind == BLOB_JAVA_METHOD && blob.is_deopt_handler(offset) {
                let saved = self.registers.sp().wrapping_add_signed(blob.original_pc_offset.into());
                let original = target.stack_word(saved).ok_or(Outcome::UnreadableStack)?;
                let offset = original.wrapping_sub(blob.address);
                if offset >= u64::from(blob.size) {
                    return Err(Outcome::BadFrame);
                }
                self.frame =
                    Frame::new(FrameKind::Compiled, blob.address, blob.identity, offset as u32);
                return Ok(Next::Sized);
            }
            self.frame = Frame::new(FrameKind::Compiled, blob.address, blob.identity, offset);
        }
        if arrival == Arrival::COMPLETE && blob.frame_bytes != 0 {
            return Ok(Next::Sized);
        }
        self.frame = self.frame.interrupted(arrival == Arrival::INTERRUPTED);
        let code = CodeId { owner: layout.id, identity: blob.identity, address: blob.address };
        Ok(Next::LookUp(code, offset.into()))
    }

    #[inline(always)]
    fn locate_native<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
    ) -> Result<Next, Outcome> {
        let interrupted = self.arrival == Arrival::INTERRUPTED;
        // A call can be a function's last instruction, so look one byte before a return address.
        let pc = self.registers.pc.wrapping_sub(u64::from(!interrupted));
        let mapping = match target.mapping(layout, pc) {
            Some(mapping) => mapping,
            // A return probe has replaced the return address with an address in the kernel's own
            // code, so the walk goes on from the caller that the entry probe noted.
            None if self.probed_caller.sp >= self.registers.sp().max(1) => {
                let Anchor { sp, pc, fp } = self.probed_caller;
                self.arrive::<T>(sp, pc, fp, Arrival::FROM_NATIVE);
                self.probed_caller.sp = 0;
                return Ok(Next::Nothing);
            }
            None if interrupted || self.has_anchor() => Mapping::default(),
            None => return Err(Outcome::UnknownCode),
        };
        let offset = pc.wrapping_sub(mapping.bias);
        self.frame = Frame::new(FrameKind::Native, offset, mapping.library, 0);
        Ok(Next::LookUp(CodeId { owner: mapping.library, identity: 0, address: 0 }, offset))
    }

    /// Acts on the rule that has just been looked up, or on a guess if there was none.
    #[inline(always)]
    pub(super) fn interpret_rule<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Result<Next, Outcome> {
        if self.rule.kind == RuleKind::UNKNOWN {
            self.note_guess();
            self.guess_rule(target, layout);
        }
        // A method that has made a call has a frame, whatever the rule says. If the call never
        // returns, the code after it may run without a frame, and the rule describes that code.
        if self.frame.kind() == FrameKind::Compiled
            && self.arrival != Arrival::INTERRUPTED
            && self.rule.sp == T::ARCH.frameless.sp
        {
            return Ok(Next::Sized);
        }
        match self.rule.kind {
            RuleKind::COMPILED => return Ok(Next::Sized),
            RuleKind::INTERPRETED => return Ok(Next::Interpreted),
            RuleKind::ENTERING => {
                let method = self.evaluate(target, self.rule.method, 0);
                self.prepare_interpreted(target, layout, method.unwrap_or(0));
            }
            _ => {}
        }
        if self.rule.kind != RuleKind::TRAMPOLINE {
            self.push(frames)?;
        }
        let is_new_thread = self.registers.general[arch::RESULT as usize] == 0;
        let left = match self.rule.kind {
            RuleKind::UNKNOWN => Err(Outcome::UnknownCode),
            RuleKind::ROOT => Err(Outcome::Whole),
            RuleKind::CLONING if is_new_thread => Err(Outcome::Whole),
            RuleKind::SIGNAL => self.leave_signal(target),
            _ => self.leave_by_places(target, layout),
        };
        match left {
            Ok(()) => Ok(Next::Nothing),
            // Even if this code cannot be unwound, or seems to be the root, the anchor shows that
            // older Java frames exist.
            Err(_) if self.has_anchor() => {
                self.note_guess();
                if self.frame.kind() == FrameKind::Native {
                    self.frame = Frame::new(FrameKind::Gap, 0, 0, 0);
                    self.push(frames)?;
                }
                Ok(Next::FollowAnchor)
            }
            Err(outcome) => Err(outcome),
        }
    }
}
