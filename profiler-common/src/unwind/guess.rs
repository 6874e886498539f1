//! The likeliest rule for code that has none yet.
//!
//! Userspace checks each guess, but code that is freed before it looks leaves only this.

use super::{Arrival, Target, Walk, word};
use crate::{
    arch::{SP, x86_64},
    layout::JvmLayout,
    record::FrameKind,
    rule::{Place, Rule, RuleKind},
};

impl Walk {
    /// Leaves no rule where the anchor is the better way on.
    #[inline(always)]
    pub(super) fn guess_rule<T: Target>(&mut self, target: &mut T, layout: &JvmLayout) {
        if layout.interpreter.contains(self.registers.pc) {
            self.rule.kind = RuleKind::INTERPRETED;
        } else if self.frame.kind() == FrameKind::Compiled {
            self.guess_compiled(target, layout);
        } else if !self.has_anchor() {
            let just_called = match T::ARCH.link_register {
                None => self.has_one_odd_word(),
                Some(_) => self.arrival == Arrival::INTERRUPTED,
            };
            self.rule = if just_called { T::ARCH.frameless } else { Rule::FRAME_POINTER };
        }
    }

    #[inline(always)]
    fn guess_compiled<T: Target>(&mut self, target: &mut T, layout: &JvmLayout) {
        self.rule = T::ARCH.frameless;
        let is_frameless = match T::ARCH.link_register {
            None => self.has_one_odd_word(),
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

    /// A call has pushed one word, and a frame keeps sp on a 16-byte boundary.
    #[inline(always)]
    fn has_one_odd_word(&self) -> bool {
        self.registers.sp() & 15 == 8
    }

    /// Within its frame, a method's link is in the frame too, or comes from a call that it made.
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
