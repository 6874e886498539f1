//! Guesses the likeliest rule for code that has none yet.
//!
//! Userspace checks each guess. But if the code is freed before userspace looks at it, the guess
//! stands.

use super::{Arrival, Target, Walk, word};
use crate::{
    arch::{SP, x86_64},
    layout::JvmLayout,
    record::FrameKind,
    rule::{Place, Rule, RuleKind},
};

impl Walk {
    /// Sets `self.rule` to a guess, or leaves it unknown where following the anchor is safer.
    #[inline(always)]
    pub(super) fn guess_rule<T: Target>(&mut self, target: &mut T, layout: &JvmLayout) {
        if layout.interpreter.contains(self.registers.pc) {
            self.rule.kind = RuleKind::INTERPRETED;
        } else if self.frame.kind() == FrameKind::Compiled {
            self.guess_compiled(target, layout);
        } else if !self.has_anchor() {
            let just_called = match T::ARCH.link_register {
                None => self.has_only_return_address(),
                Some(_) => self.arrival == Arrival::INTERRUPTED,
            };
            self.rule = if just_called { T::ARCH.frameless } else { Rule::FRAME_POINTER };
        }
    }

    #[inline(always)]
    fn guess_compiled<T: Target>(&mut self, target: &mut T, layout: &JvmLayout) {
        self.rule = T::ARCH.frameless;
        let is_frameless = match T::ARCH.link_register {
            None => self.has_only_return_address(),
            Some(link) => self.has_unsaved_link(target, layout, link),
        };
        if is_frameless {
            return;
        }
        if T::ARCH.link_register.is_none()
            && self.arrival == Arrival::INTERRUPTED
            && target.get(self.registers.pc).is_some_and(x86_64::has_only_saved_fp)
        {
            self.rule = Rule::frame(Place::value(SP, 16));
        } else {
            self.rule.kind = RuleKind::COMPILED;
        }
    }

    /// Whether only a return address seems to have been pushed. A call pushes one word, whereas a
    /// complete frame keeps sp on a 16-byte boundary.
    #[inline(always)]
    fn has_only_return_address(&self) -> bool {
        self.registers.sp() & 15 == 8
    }

    /// Whether the link register holds a return address that the method has not saved, which means
    /// that it has no frame. Once it has one, the register either matches the address saved in the
    /// frame, or is left over from a call that the method made.
    #[inline(always)]
    fn has_unsaved_link<T: Target>(&self, target: &mut T, layout: &JvmLayout, link: u8) -> bool {
        let link = self.registers.general[link as usize] & T::ARCH.address_mask;
        let is_own = link.wrapping_sub(self.frame.address) < self.blob_bytes.into();
        if is_own || !layout.code_cache.contains(link) {
            return false;
        }
        let frame_end = self.registers.sp().wrapping_add(self.frame_bytes);
        !word(target, frame_end, -1).is_ok_and(|saved| saved & T::ARCH.address_mask == link)
    }
}
