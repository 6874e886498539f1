//! The second half of a step, which goes from each kind of frame to its caller's registers.

use super::{Anchor, Arrival, METHOD_MEMO_ENTRIES, MethodMemo, Step, Target, Walk, word};
use crate::{
    arch::{self, x86_64},
    layout::JvmLayout,
    memory::slot,
    method::{self, MethodIdentity, slot_for},
    record::{Frame, FrameKind, MAX_FRAMES, Outcome},
    rule::{Place, RuleKind},
    wrap,
};

impl Walk {
    /// Leaves a complete frame of a blob that states its frame size. This is the fast path.
    #[inline(always)]
    pub(super) fn leave_sized<T: Target>(
        &mut self,
        target: &mut T,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Step {
        self.push(frames)?;
        if self.frame_bytes == 0 {
            return Err(Outcome::BadFrame);
        }
        let sp = self.registers.sp().wrapping_add(self.frame_bytes);
        let fp = self.frozen.link(slot(sp, -2), word(target, sp, -2)?);
        let pc = word(target, sp, -1)?;
        // A stub's caller may have made a leaf call, which only a rule for its pc can tell.
        let is_stub = self.frame.kind() == FrameKind::Stub;
        self.arrive::<T>(sp, pc, fp, if is_stub { Arrival::FROM_STUB } else { Arrival::COMPLETE });
        Ok(())
    }

    #[inline(always)]
    pub(super) fn leave_interpreted<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Step {
        let fp = self.registers.fp();
        if fp < self.registers.sp() {
            return Err(Outcome::BadFrame);
        }
        let saved_pointer = word(target, fp, layout.bytecode_pointer_slot)?;
        let method = word(target, fp, arch::METHOD_SLOT)?;
        let identity = self.prepare_interpreted(target, layout, method);
        if identity.cookie != 0 {
            // The frame's slot is brought up to date only at calls, so the register is newer. But
            // the register does not always hold the bytecode pointer.
            let live = self.registers.general[T::ARCH.bytecode_pointer as usize];
            let live = identity.index_of(live).filter(|_| self.arrival == Arrival::INTERRUPTED);
            let index = live.unwrap_or(identity.saved_index(saved_pointer));
            self.frame = Frame::new(FrameKind::Interpreted, method, identity.cookie, index);
        }
        self.push(frames)?;
        // An adapter may have extended the caller's frame, so its sp is not simply above fp.
        let mut sp = self.frozen.link(fp, word(target, fp, arch::SENDER_SP_SLOT)?);
        if T::ARCH.has_loose_interpreter_sp {
            sp = sp.max(slot(fp, 2));
        }
        if sp <= fp {
            return Err(Outcome::BadFrame);
        }
        let caller_fp = self.frozen.link(fp, word(target, fp, arch::SAVED_FP_SLOT)?);
        let pc = word(target, fp, arch::RETURN_ADDRESS_SLOT)?;
        self.arrive::<T>(sp, pc, caller_fp, Arrival::COMPLETE);
        Ok(())
    }

    /// Prepares the frame of `method` at its first bytecode. The cookie is zero on failure.
    #[inline(always)]
    pub(super) fn prepare_interpreted(
        &mut self,
        target: &impl Target,
        layout: &JvmLayout,
        method: u64,
    ) -> MethodIdentity {
        let memo = &mut self.methods[slot_for::<METHOD_MEMO_ENTRIES>(method)];
        if memo.method != method || memo.stamp != u64::from(self.stamps.java) {
            let identity = method::identify(target, &layout.method, method, &mut self.const_method);
            let identity = identity.unwrap_or_default();
            self.seen_code.note(layout.id, method, identity.cookie);
            // A page that is not resident now may be resident for the next walk, so a failure is
            // cached only for this one.
            let stamp = if identity.cookie == 0 { self.stamps.walk } else { self.stamps.java };
            *memo = MethodMemo { method, stamp: stamp.into(), identity };
        }
        let identity = memo.identity;
        self.frame = Frame::new(FrameKind::Interpreted, method, identity.cookie, 0);
        if identity.cookie == 0 {
            // Noting a guess asks for a second walk in userspace, which can read pages that are not
            // resident.
            self.note_guess();
        }
        identity
    }

    /// Leaves an entry frame, which is where the VM called Java. The call's wrapper holds the
    /// anchor of any older Java frames.
    #[inline(always)]
    pub(super) fn leave_entry<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Step {
        /// The wrapper is a local variable of the stub's direct caller.
        const MAX_WRAPPER_DISTANCE: u64 = 4096;
        let fp = self.registers.fp();
        let wrapper = word(target, fp, T::ARCH.call_wrapper_slot)?;
        if fp < self.registers.sp() || wrapper.wrapping_sub(fp) > MAX_WRAPPER_DISTANCE {
            return Err(Outcome::BadFrame);
        }
        let caller_fp = word(target, fp, arch::SAVED_FP_SLOT)?;
        let pc = word(target, fp, arch::RETURN_ADDRESS_SLOT)?;
        let thread = &layout.thread;
        let anchor = wrapper.wrapping_add(thread.wrapper_anchor.into());
        self.anchor.sp = word(target, anchor.wrapping_add(thread.anchor_sp.into()), 0)?;
        if self.anchor.sp == 0 && self.depth != 0 {
            return Err(Outcome::Whole);
        }
        self.anchor.pc = word(target, anchor.wrapping_add(thread.anchor_pc.into()), 0)?;
        self.anchor.fp = word(target, anchor.wrapping_add(thread.anchor_fp.into()), 0)?;
        self.arrive::<T>(slot(fp, 2), pc, caller_fp, Arrival::FROM_STUB);
        self.push(frames)
    }

    #[inline(always)]
    pub(super) fn follow_anchor<T: Target>(&mut self, target: &mut T) -> Step {
        let Anchor { sp, mut pc, fp } = self.anchor;
        if pc == 0 {
            pc = word(target, sp, -1)?;
        }
        self.anchor.sp = 0;
        self.arrive::<T>(sp, pc, fp, Arrival::COMPLETE);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn leave_signal<T: Target>(&mut self, target: &mut T) -> Step {
        let context = self.registers.sp().wrapping_add(T::ARCH.signal_context_offset);
        let saved = &mut self.signal_context[..T::ARCH.signal_order.len()];
        target
            .stack_bytes(context, bytemuck::cast_slice_mut(saved))
            .ok_or(Outcome::UnreadableStack)?;
        self.registers.fill(T::ARCH.signal_order, saved);
        self.arrival = Arrival::INTERRUPTED;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn leave_by_places<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
    ) -> Step {
        let here = self.registers.pc;
        let mut sp = self.evaluate(target, self.rule.sp, 0).ok_or(Outcome::UnreadableStack)?;
        if self.rule.kind == RuleKind::PLT && x86_64::plt_has_pushed(here) {
            sp = slot(sp, 1);
        }
        let fp = self.evaluate(target, self.rule.fp, sp).ok_or(Outcome::UnreadableStack)?;
        let pc = self.evaluate(target, self.rule.pc, sp).ok_or(Outcome::UnreadableStack)?;
        // A method-handle linker pops its last argument after the caller's sp has been noted.
        let may_sp_fall = T::ARCH.has_loose_interpreter_sp && layout.interpreter.contains(here);
        if slot(sp, 1) < self.registers.sp() && !may_sp_fall {
            return Err(Outcome::BadFrame);
        }
        let is_generated = layout.code_cache.contains(here);
        self.arrive::<T>(
            sp,
            pc,
            fp,
            if is_generated { Arrival::FROM_STUB } else { Arrival::FROM_NATIVE },
        );
        Ok(())
    }

    /// Computes the value that `place` describes.
    ///
    /// Beyond the first frame, registers other than sp and fp are right only if no callee has
    /// changed them. Rules use such registers only as a last resort, and later steps catch a wrong
    /// value.
    #[inline(always)]
    pub(super) fn evaluate(
        &self,
        target: &mut impl Target,
        place: Place,
        caller_sp: u64,
    ) -> Option<u64> {
        let base = match place.base {
            Place::CALLER_SP => caller_sp,
            register => self.registers.general[wrap::<{ arch::REGISTER_COUNT }>(register.into())],
        };
        let address = base.wrapping_add_signed(place.offset.into());
        if place.load == 0 {
            return Some(address);
        }
        Some(target.stack_word(address)?.wrapping_add_signed(place.addend.into()))
    }
}
