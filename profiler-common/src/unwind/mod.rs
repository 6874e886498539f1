//! The one unwinder. Its caller repeats [`Walk::step`] until it returns an outcome.
//!
//! A frame that has called Java code is complete, and its size is all that is needed. Any other
//! frame needs a [`Rule`]. Where the target has none, the walk guesses and says so.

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

/// Enough for the deepest stack, with a long search for the blobs of as many frames as are kept.
pub const MAX_STEPS: u32 = (MAX_DEPTH + 4 * MAX_FRAMES) as u32;
/// How far above a guess a wrong walk and the right one may still differ.
pub const GUESS_MARGIN: u64 = 1024;
const METHOD_MEMO_ENTRIES: usize = 512;

/// The process under the walk.
pub trait Target: Memory {
    const ARCH: &Arch = arch::NATIVE;

    /// Reads a word of the stack as it was at the moment of the sample.
    fn stack_word(&mut self, address: u64) -> Option<u64>;
    /// The same, but it may fail where that would be slow.
    #[inline(always)]
    fn stack_word_at_hand(&mut self, address: u64) -> Option<u64> {
        self.stack_word(address)
    }
    fn stack_bytes(&self, address: u64, into: &mut [u8]) -> Option<()>;
    fn mapping(&mut self, layout: &JvmLayout, pc: u64) -> Option<Mapping>;
    /// Leaves [`Rule::UNKNOWN`] in `into` when it knows no rule. `interrupted` is false for a
    /// return address.
    fn rule(&mut self, code: CodeId, offset: u64, interrupted: bool, into: &mut Rule);
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct MethodMemo {
    method: u64,
    stamp: u64,
    identity: MethodIdentity,
}

/// The state of one walk, and the caches that outlast it. All zeroes is a valid start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    registers: Registers,
    anchor: Anchor,
    probed_caller: Anchor,
    frozen: FrozenFrames,
    rule: Rule,
    /// The frame that the rule is for.
    frame: Frame,
    /// The frame size of its blob.
    frame_bytes: u64,
    arrival: Arrival,
    stamps: Stamps,
    padding: u32,
    depth: u32,
    /// The size of the frame's blob.
    blob_bytes: u32,
    /// The sp of the last frame that was guessed at, or zero.
    pub guessed_at: u64,
    pub rejoin: Rejoin,
    /// How many frames lie below the first return barrier, or more than any stack has.
    pub thawed: u64,
    const_method: ConstMethodBuffer,
    signal_context: [u64; arch::MAX_ORDER_WORDS],
    methods: [MethodMemo; METHOD_MEMO_ENTRIES],
    blobs: BlobCache,
    pub seen_code: SeenCode,
}

/// `Err` ends the walk, for better or worse.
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

    /// Spares this walk the checks that others have made since the JVM last paused. Only for a
    /// walk at the moment of its sample.
    #[inline(always)]
    pub fn share_checks(&mut self, memory: &impl Memory, layout: &JvmLayout) {
        self.stamps.last_until_pause(memory, layout);
    }

    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.depth as usize
    }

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
        self.check_place_in_chunk(frames);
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

    /// A second walk cannot read frozen frames, so it rejoins at the barrier at the latest.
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
        // What a wrong walk takes for a method may be free memory, and any method may come there.
        self.stamps.last_for_this_walk();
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
        frames[Frame::place(self.depth)] = self.frame;
        self.depth += 1;
        Ok(())
    }

    #[inline(always)]
    fn arrive<T: Target>(&mut self, sp: u64, pc: u64, fp: u64, arrival: Arrival) {
        self.registers.general[arch::SP as usize] = sp;
        self.registers.general[arch::FP as usize] = fp;
        self.registers.pc = pc & T::ARCH.address_mask;
        // A frame that has called has lost it.
        if let Some(link) = T::ARCH.link_register {
            self.registers.general[link as usize] = 0;
        }
        self.arrival = arrival;
    }
}

#[inline(always)]
fn word(target: &mut impl Target, base: u64, words: i32) -> Result<u64, Outcome> {
    target.stack_word(slot(base, words)).ok_or(Outcome::UnreadableStack)
}
