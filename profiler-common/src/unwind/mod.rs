//! The unwinder, which both the kernel and userspace use. Its caller repeats [`Walk::step`] until
//! that returns an outcome.
//!
//! A frame that has called Java code is complete, so its size is enough to find its caller. Any
//! other frame needs a [`Rule`]. Where the target has no rule, the walk guesses, and notes that it
//! did.

mod fast_forward;
mod frozen;
mod guess;
mod leave;
mod locate;
mod state;

use bytemuck::{Pod, Zeroable};

use self::frozen::FrozenFrames;
pub use self::state::{Anchor, Arrival, Registers, Rejoin, Start};
use crate::{
    arch::{self, Arch},
    code_cache::BlobCache,
    layout::JvmLayout,
    memory::{Memory, slot},
    method::{ConstMethodBuffer, MethodIdentity},
    record::{Frame, MAX_DEPTH, MAX_FRAMES, Outcome},
    rule::{CodeId, Mapping, Rule},
    seen_code::SeenCode,
    stamps::Stamps,
};

/// This many steps are enough for the deepest stack, even with a long search for the blob of each
/// frame that is kept.
pub const MAX_STEPS: u32 = (MAX_DEPTH + 4 * MAX_FRAMES) as u32;
/// How many bytes above a guessed frame a wrong walk may still differ from the right one.
pub const GUESS_MARGIN: u64 = 1024;
const METHOD_MEMO_ENTRIES: usize = 512;

/// The process whose stack is being walked.
pub trait Target: Memory {
    const ARCH: &Arch = arch::NATIVE;

    /// Reads a word of the stack as it was at the moment of the sample.
    fn stack_word(&mut self, address: u64) -> Option<u64>;
    /// Reads a word as [`Self::stack_word`] does, but may fail if the word has not been copied yet.
    #[inline(always)]
    fn cached_stack_word(&mut self, address: u64) -> Option<u64> {
        self.stack_word(address)
    }
    fn stack_bytes(&self, address: u64, into: &mut [u8]) -> Option<()>;
    fn mapping(&mut self, layout: &JvmLayout, pc: u64) -> Option<Mapping>;
    /// Writes the rule for `offset` in `code` to `into`, or [`Rule::UNKNOWN`] if there is none.
    /// `interrupted` is false for a return address.
    fn rule(&mut self, code: CodeId, offset: u64, interrupted: bool, into: &mut Rule);
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct MethodMemo {
    method: u64,
    stamp: u64,
    identity: MethodIdentity,
}

/// The state of one walk, and the caches that outlast it. A value of all zeroes is a valid start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    registers: Registers,
    anchor: Anchor,
    probed_caller: Anchor,
    frozen: FrozenFrames,
    rule: Rule,
    /// The current frame, which `rule` applies to.
    frame: Frame,
    /// The frame size that the current frame's blob states.
    frame_bytes: u64,
    arrival: Arrival,
    stamps: Stamps,
    padding: u32,
    depth: u32,
    /// The size of the current frame's blob.
    blob_bytes: u32,
    /// The sp of the last frame whose rule was guessed, or zero.
    pub guessed_at: u64,
    pub rejoin: Rejoin,
    /// How many frames lie below the first return barrier, or `u64::MAX` if the walk met none.
    pub thawed: u64,
    const_method: ConstMethodBuffer,
    signal_context: [u64; arch::MAX_ORDER_WORDS],
    methods: [MethodMemo; METHOD_MEMO_ENTRIES],
    blobs: BlobCache,
    pub seen_code: SeenCode,
}

/// The result of a part of a step. `Err` ends the walk, and its outcome can also be a success.
type Step = Result<(), Outcome>;

/// What is left to do for a frame once its code is known.
enum Next {
    Nothing,
    Interpreted,
    Sized,
    Entry,
    FollowAnchor,
    Thawed,
    LookUp(CodeId, u64),
}

impl Walk {
    #[inline(always)]
    pub fn begin(&mut self, start: &Start) {
        self.registers = start.registers;
        self.anchor = start.anchor;
        self.probed_caller = start.probed_caller;
        self.arrival = start.arrival;
        self.frozen.begin(start);
        self.stamps.begin_walk();
        self.depth = 0;
        self.guessed_at = 0;
        self.rejoin.sp = 0;
        self.thawed = u64::MAX;
        self.blobs.begin_walk();
    }

    /// Lets this walk rely on the checks of cached code that other walks have made since the JVM
    /// last paused. This is valid only for a walk at the moment of its sample.
    #[inline(always)]
    pub fn share_checks(&mut self, memory: &impl Memory, layout: &JvmLayout) {
        self.stamps.expire_at_pause(memory, layout);
    }

    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.depth as usize
    }

    /// Returns a number that changes with each walk.
    #[inline(always)]
    pub fn serial(&self) -> u32 {
        self.stamps.walk
    }

    #[inline(always)]
    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    /// Whether the next step would begin at `point`.
    pub fn is_at(&self, point: &Rejoin) -> bool {
        let registers = &self.registers;
        (registers.sp(), registers.pc, registers.fp()) == (point.sp, point.pc, point.fp)
    }

    /// Does a bounded amount of work, which adds at most one frame.
    #[inline(always)]
    pub fn step(
        &mut self,
        target: &mut impl Target,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Option<Outcome> {
        self.check_position_in_chunk(frames);
        if self.frozen.is_between_frames() {
            return self.step_between_frames(target, layout, frames).err();
        }
        self.note_rejoin(layout);
        let outcome = self.try_step(target, layout, frames).err()?;
        if self.frozen.is_on_stack() || outcome == Outcome::Truncated {
            return Some(outcome);
        }
        self.abandon_chunk();
        None
    }

    #[inline(always)]
    fn lacks_rejoin(&self) -> bool {
        self.guessed_at != 0 && self.rejoin.sp == 0
    }

    /// Notes the first point at which a second walk could rejoin this one. A second walk cannot
    /// read frozen frames, so that point is the return barrier at the latest.
    #[inline(always)]
    fn note_rejoin(&mut self, layout: &JvmLayout) {
        let registers = &self.registers;
        if self.lacks_rejoin()
            && (registers.sp() > self.guessed_at.wrapping_add(GUESS_MARGIN)
                || registers.pc == layout.continuation.return_barrier)
        {
            let (sp, pc, fp) = (registers.sp(), registers.pc, registers.fp());
            self.rejoin = Rejoin { sp, pc, fp, depth: self.depth.into() };
        }
    }

    #[inline(always)]
    fn note_guess(&mut self) {
        // After a wrong guess, what the walk takes for a method may be free memory, which the JVM
        // can give to any method without a pause. So this walk's checks must not outlast it.
        self.stamps.expire_with_walk();
        if self.frozen.is_on_stack() {
            (self.guessed_at, self.rejoin.sp) = (self.registers.sp(), 0);
        }
    }

    #[inline(always)]
    fn try_step(
        &mut self,
        target: &mut impl Target,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Step {
        let mut next = self.locate(target, layout)?;
        if let Next::LookUp(code, offset) = next {
            target.rule(code, offset, self.arrival == Arrival::INTERRUPTED, &mut self.rule);
            next = self.interpret_rule(target, layout, frames)?;
        }
        match next {
            Next::Nothing | Next::LookUp(..) => Ok(()),
            Next::Sized => self.leave_sized(target, frames),
            Next::Interpreted => self.leave_interpreted(target, layout, frames),
            Next::Entry => self.leave_entry(target, layout, frames),
            Next::FollowAnchor => self.follow_anchor(target),
            Next::Thawed => self.leave_thawed(target, layout, frames),
        }
    }

    #[inline(always)]
    fn has_anchor(&self) -> bool {
        self.anchor.sp >= self.registers.sp()
    }

    #[inline(always)]
    fn push(&mut self, frames: &mut [Frame; MAX_FRAMES]) -> Step {
        if self.depth() >= MAX_DEPTH {
            return Err(Outcome::Truncated);
        }
        frames[Frame::index(self.depth)] = self.frame;
        self.depth += 1;
        Ok(())
    }

    /// Moves the walk to the frame that has these registers.
    #[inline(always)]
    fn arrive<T: Target>(&mut self, sp: u64, pc: u64, fp: u64, arrival: Arrival) {
        self.registers.general[arch::SP as usize] = sp;
        self.registers.general[arch::FP as usize] = fp;
        self.registers.pc = pc & T::ARCH.address_mask;
        // A frame that has made a call has overwritten its link register.
        if let Some(link) = T::ARCH.link_register {
            self.registers.general[link as usize] = 0;
        }
        self.arrival = arrival;
    }
}

/// Reads the stack word that is `words` words away from `base`.
#[inline(always)]
fn word(target: &mut impl Target, base: u64, words: i32) -> Result<u64, Outcome> {
    target.stack_word(slot(base, words)).ok_or(Outcome::UnreadableStack)
}
