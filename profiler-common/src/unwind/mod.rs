//! The one unwinder. A driver calls [`Walk::step`] until it returns an outcome.
//!
//! A frame that has called Java code is complete, and its size is all that is needed. Any other
//! frame needs a [`Rule`]. Where the target has none, the walk guesses and says so.

mod frozen;
mod guess;
mod state;
mod stride;

use bytemuck::{Pod, Zeroable};

use self::frozen::Frozen;
pub use self::state::{Anchor, Arrival, Registers, Rejoin, Start};
use crate::{
    arch::{self, Arch, x86_64},
    code_cache::{BLOB_JAVA_METHOD, BLOB_STUB, BlobCache, Search},
    familiar::Familiar,
    layout::JvmLayout,
    memory::{Memory, slot},
    method::{self, ConstMethodBuffer, MethodIdentity, slot_for},
    opaque,
    record::{Frame, FrameKind, MAX_FRAMES, Outcome},
    rule::{CodeId, Mapping, Place, Rule, RuleKind},
    wrap,
};

/// Enough for the deepest stack with a long search for every blob.
pub const MAX_STEPS: u32 = 4 * MAX_FRAMES as u32;
/// How far above a guess a wrong walk and the right one may still differ.
pub const GUESS_MARGIN: u64 = 1024;
const METHOD_MEMO_ENTRIES: usize = 64;

/// The process under the walk.
pub trait Target: Memory {
    const ARCH: &Arch = arch::NATIVE;

    /// Reads a word of the stack as it was at the moment of the sample.
    fn stack_word(&mut self, address: u64) -> Option<u64>;
    /// Two such words. It may fail where that would be slow.
    #[inline(always)]
    fn stack_pair(&mut self, address: u64) -> Option<[u64; 2]> {
        Some([self.stack_word(address)?, self.stack_word(slot(address, 1))?])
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
    walk: u64,
    identity: MethodIdentity,
}

/// The state of one walk, and the caches that outlast it. All zeroes is a valid start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    registers: Registers,
    anchor: Anchor,
    frozen: Frozen,
    rule: Rule,
    /// The frame that the rule is for.
    frame: Frame,
    /// The frame size of its blob.
    frame_bytes: u64,
    arrival: Arrival,
    serial: u32,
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
    pub familiar: Familiar,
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
        self.arrival = start.arrival;
        self.frozen.begin(start);
        self.serial = self.serial.wrapping_add(1);
        self.depth = 0;
        self.guessed_at = 0;
        self.rejoin.sp = 0;
        self.thawed = u64::MAX;
        self.blobs.begin_walk();
    }

    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.depth as usize
    }

    #[inline(always)]
    pub fn serial(&self) -> u32 {
        self.serial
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

    /// Finds what code the pc is in, and prepares its frame.
    #[inline(always)]
    fn locate(&mut self, target: &mut impl Target, layout: &JvmLayout) -> Result<Next, Outcome> {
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
        let blob = match self.blobs.find(target, layout, pc, self.serial, &mut self.familiar) {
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
    fn locate_native(
        &mut self,
        target: &mut impl Target,
        layout: &JvmLayout,
    ) -> Result<Next, Outcome> {
        let interrupted = self.arrival == Arrival::INTERRUPTED;
        // A call can be a function's last instruction, so look one byte before a return address.
        let pc = self.registers.pc.wrapping_sub(u64::from(!interrupted));
        let mapping = match target.mapping(layout, pc) {
            Some(mapping) => mapping,
            None if interrupted || self.has_anchor() => Mapping::default(),
            None => return Err(Outcome::UnknownCode),
        };
        let offset = pc.wrapping_sub(mapping.bias);
        self.frame = Frame::new(FrameKind::Native, offset, mapping.library, 0);
        Ok(Next::LookUp(CodeId { owner: mapping.library, identity: 0, address: 0 }, offset))
    }

    #[inline(always)]
    fn interpret_rule<T: Target>(
        &mut self,
        target: &mut T,
        layout: &JvmLayout,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> Result<Next, Outcome> {
        if self.rule.kind == RuleKind::UNKNOWN {
            self.note_guess();
            self.guess_rule(target, layout);
        }
        // A method that has called has a frame. If the call never returns, what follows it may
        // be code that runs without one.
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
            // However this code ends, the anchor shows that there are Java frames beneath it.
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

    #[inline(always)]
    fn has_anchor(&self) -> bool {
        self.anchor.sp >= self.registers.sp()
    }

    #[inline(always)]
    fn push(&mut self, frames: &mut [Frame; MAX_FRAMES]) -> Step {
        *frames.get_mut(opaque(self.depth as usize)).ok_or(Outcome::Truncated)? = self.frame;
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

    /// The fast step: a complete frame of a blob that states its size.
    #[inline(always)]
    fn leave_sized<T: Target>(&mut self, target: &mut T, frames: &mut [Frame; MAX_FRAMES]) -> Step {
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
    fn leave_interpreted<T: Target>(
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
            // The slot is brought up to date only at calls. The register is not always in use.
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
    fn prepare_interpreted(
        &mut self,
        target: &impl Target,
        layout: &JvmLayout,
        method: u64,
    ) -> MethodIdentity {
        let memo = &mut self.methods[slot_for::<METHOD_MEMO_ENTRIES>(method)];
        if memo.method != method || memo.walk != u64::from(self.serial) {
            let identity = method::identify(target, &layout.method, method, &mut self.const_method);
            let identity = identity.unwrap_or_default();
            self.familiar.note(layout.id, method, identity.cookie);
            *memo = MethodMemo { method, walk: self.serial.into(), identity };
        }
        let identity = memo.identity;
        self.frame = Frame::new(FrameKind::Interpreted, method, identity.cookie, 0);
        if identity.cookie == 0 {
            // Userspace can read pages that are not resident.
            self.note_guess();
        }
        identity
    }

    /// Where the VM called Java. The call's wrapper holds the anchor of any older Java frames.
    #[inline(always)]
    fn leave_entry<T: Target>(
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
    fn follow_anchor<T: Target>(&mut self, target: &mut T) -> Step {
        let Anchor { sp, mut pc, fp } = self.anchor;
        if pc == 0 {
            pc = word(target, sp, -1)?;
        }
        self.anchor.sp = 0;
        self.arrive::<T>(sp, pc, fp, Arrival::COMPLETE);
        Ok(())
    }

    #[inline(always)]
    fn leave_signal<T: Target>(&mut self, target: &mut T) -> Step {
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
    fn leave_by_places<T: Target>(&mut self, target: &mut T, layout: &JvmLayout) -> Step {
        let here = self.registers.pc;
        let mut sp = self.evaluate(target, self.rule.sp, 0).ok_or(Outcome::UnreadableStack)?;
        if self.rule.kind == RuleKind::PLT && x86_64::plt_has_pushed(here) {
            sp = slot(sp, 1);
        }
        let fp = self.evaluate(target, self.rule.fp, sp).ok_or(Outcome::UnreadableStack)?;
        let pc = self.evaluate(target, self.rule.pc, sp).ok_or(Outcome::UnreadableStack)?;
        // A method-handle linker pops its last argument after the caller's sp has been noted.
        let may_sink = T::ARCH.has_loose_interpreter_sp && layout.interpreter.contains(here);
        if slot(sp, 1) < self.registers.sp() && !may_sink {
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

    /// Beyond the first frame, registers other than sp and fp are right only if no callee has
    /// changed them. Rules fall back on those last, and later steps catch a wrong value.
    #[inline(always)]
    fn evaluate(&self, target: &mut impl Target, place: Place, caller_sp: u64) -> Option<u64> {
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

#[inline(always)]
fn word(target: &mut impl Target, base: u64, words: i32) -> Result<u64, Outcome> {
    target.stack_word(slot(base, words)).ok_or(Outcome::UnreadableStack)
}
