//! Keeps a shadow stack from the instructions that the thread runs. It uses no unwind rule, so it
//! is an independent reference.

use std::fmt;

use iced_x86::{Code as Opcode, FlowControl, Mnemonic, OpKind, Register};
use jprof_capture::{
    hotspot::Jvm,
    unwind::{native::Libraries, walker::Code},
};
use jprof_common::{
    arch,
    code_cache::{BLOB_JAVA_METHOD, BLOB_STUB, Blob, blob_containing},
    memory::Memory,
    record::{Frame, FrameKind},
    unwind::Registers,
};

use super::tracee::{Event, Tracee};

/// A call that has not returned.
#[derive(Clone, Copy, Debug)]
struct Call {
    /// The caller's program counter. After a call instruction, this is the return address.
    pc: u64,
    /// The caller's stack pointer, before the call.
    sp: u64,
    fp: u64,
    /// The caller's `Method*`, if it is interpreted.
    method: u64,
    /// Whether a signal or an exception took the caller elsewhere, and not a call.
    is_diverted: bool,
    is_by_instruction: bool,
    /// Whether the caller faulted at the safepoint poll before its `ret`. The handler will then
    /// drop it from the stack.
    is_returning: bool,
}

/// The shadow stack cannot follow a deoptimization, which replaces frames without any call or
/// return.
pub struct LostTrack;

pub struct Shadow {
    /// The frames below the loop.
    base: Vec<Frame>,
    calls: Vec<Call>,
    /// The method that was entered last, or returned to.
    method: u64,
}

/// The parts of a frame that both the unwinder and the shadow stack can know. Stubs are left out,
/// since they jump to each other.
#[derive(Debug, PartialEq, Eq)]
enum Seen {
    Interpreted(u64),
    /// The address of an nmethod and, if it has called Java code, the offset of the return address.
    Compiled(u64, Option<u32>),
    /// The id of a library, and the offset in it. The offset is unknown if a signal handler may
    /// have changed it.
    Native(u32, Option<u64>),
}

impl Shadow {
    pub fn new(frames: &[Frame]) -> Self {
        Self { base: frames[1..].to_vec(), calls: Vec::new(), method: frames[0].address }
    }

    pub fn follow(&mut self, jvm: &Jvm, tracee: &Tracee, event: &Event) -> Result<(), LostTrack> {
        let (before, now, instruction) = (&event.before, &tracee.registers, &event.instruction);
        let interpreter = jvm.layout.interpreter;
        let on_top = || tracee.get::<u64>(now.sp()).unwrap();
        match instruction.flow_control() {
            _ if event.is_signal => {
                let is_returning = instruction.mnemonic() == Mnemonic::Test
                    && jvm.memory.get(instruction.next_ip()) == Some(0xc3u8);
                self.push(before, before.pc, true).is_returning = is_returning;
                self.push(now, on_top(), false);
            }
            _ if instruction.code() == Opcode::Syscall => {
                let was_signal_return = now.pc != instruction.next_ip();
                // The handler can send the thread to a stub, as if its code had called that.
                let is_called = stub_name(jvm, now.pc).is_some()
                    && self.calls.last().is_some_and(|it| !it.is_returning);
                if was_signal_return && !is_called {
                    self.pop();
                }
            }
            FlowControl::Call | FlowControl::IndirectCall if now.pc != instruction.next_ip() => {
                self.push(before, instruction.next_ip(), false).is_by_instruction = true;
            }
            FlowControl::Return => self.pop(),
            // The interpreter calls by pushing a return address and jumping through the Method.
            FlowControl::IndirectBranch
                if interpreter.contains(before.pc)
                    && instruction.memory_base() == Register::RBX =>
            {
                self.push(before, on_top(), false);
            }
            FlowControl::IndirectBranch | FlowControl::UnconditionalBranch => {
                self.follow_jump(jvm, event, now)
            }
            _ => {}
        }
        if is_method_entry(jvm, now.pc) {
            self.method = now.general[arch::NATIVE.method as usize];
        }
        let is_deoptimizing = instruction.flow_control() != FlowControl::Next
            && stub_name(jvm, now.pc)
                .is_some_and(|it| it == "DeoptimizationBlob" || it == "UncommonTrapBlob");
        if is_deoptimizing { Err(LostTrack) } else { Ok(()) }
    }

    /// Follows a jump that changes the stack. The interpreter returns by jumps, and exceptions
    /// leave frames by jumps too.
    fn follow_jump(&mut self, jvm: &Jvm, event: &Event, now: &Registers) {
        let interpreter = jvm.layout.interpreter;
        let Some(call) = self.calls.last().copied() else { return };
        let is_computed = event.instruction.op0_kind() == OpKind::Register;
        let (from, to) = (blob(jvm, event.before.pc), blob(jvm, now.pc));
        if interpreter.contains(now.pc) {
            if is_computed
                && interpreter.contains(call.pc)
                && now.fp() == call.fp
                && !is_method_entry(jvm, now.pc)
            {
                self.pop();
            }
        } else if now.pc == call.pc
            || (to.is_some() && to == blob(jvm, call.pc) && now.sp() == call.sp)
        {
            self.pop();
        } else if from.is_some_and(|it| it.kind == BLOB_JAVA_METHOD)
            && stub_name(jvm, now.pc).is_some_and(|name| name == "ExceptionBlob")
        {
            // This is the only jump out of an nmethod that leaves its frame in place.
            self.push(&event.before, event.before.pc, true);
        }
    }

    fn push(&mut self, caller: &Registers, pc: u64, is_diverted: bool) -> &mut Call {
        self.calls.push_mut(self.call_from(caller, pc, is_diverted))
    }

    fn call_from(&self, caller: &Registers, pc: u64, is_diverted: bool) -> Call {
        Call {
            pc,
            sp: caller.sp(),
            fp: caller.fp(),
            method: self.method,
            is_diverted,
            is_by_instruction: false,
            is_returning: false,
        }
    }

    fn pop(&mut self) {
        self.method = self.calls.pop().expect("the loop never returns").method;
    }

    pub fn agrees_with(
        &self,
        code: &mut Code,
        libraries: &mut Libraries,
        tracee: &Tracee,
        frames: &[Frame],
    ) -> bool {
        let staying: Vec<Call> =
            self.calls.iter().filter(|call| !call.is_returning).copied().collect();
        self.shows(&self.calls, code, libraries, tracee, frames)
            || (staying.len() < self.calls.len()
                && self.shows(&staying, code, libraries, tracee, frames))
    }

    fn shows(
        &self,
        calls: &[Call],
        code: &mut Code,
        libraries: &mut Libraries,
        tracee: &Tracee,
        frames: &[Frame],
    ) -> bool {
        let Some(frames) = frames.strip_suffix(self.base.as_slice()) else { return false };
        let (now, interpreter) = (&tracee.registers, code.jvm.layout.interpreter);
        let top = self.call_from(now, now.pc, true);
        let mut expected = Vec::new();
        let mut callee: Option<&Call> = None;
        for call in [&top].into_iter().chain(calls.iter().rev()) {
            let callee = callee.replace(call);
            if interpreter.contains(call.pc) {
                // The interpreter calls pieces of itself, within one frame.
                let is_inner_call =
                    |callee: &Call| interpreter.contains(callee.pc) && call.is_by_instruction;
                expected.extend(
                    (!callee.is_some_and(is_inner_call)).then_some(Seen::Interpreted(call.method)),
                );
            } else if let Some(blob) = blob(&code.jvm, call.pc) {
                let calls_java =
                    matches!(expected.last(), Some(Seen::Interpreted(_) | Seen::Compiled(..)));
                let offset =
                    (calls_java && !call.is_diverted).then(|| (call.pc - blob.address) as u32);
                expected.extend(
                    (blob.kind != BLOB_STUB).then_some(Seen::Compiled(blob.address, offset)),
                );
            } else {
                let pc = call.pc - u64::from(!call.is_diverted);
                let Some(mapping) = code.space.mapping_at(pc, libraries) else { return false };
                let is_certain = callee.is_none() || !call.is_diverted;
                expected
                    .push(Seen::Native(mapping.library, is_certain.then_some(pc - mapping.bias)));
            }
        }

        let found: Vec<&Frame> =
            frames.iter().filter(|frame| frame.kind() != FrameKind::Stub).collect();
        // On its way out a method has no frame any more, and the unwinder names the interpreter.
        let left = frames
            .iter()
            .position(|it| it.kind() == FrameKind::Stub && interpreter.contains(it.address));
        if let Some(index) = left {
            expected.remove(
                frames[..index]
                    .iter()
                    .filter(|it| it.kind() != FrameKind::Stub)
                    .count()
                    .min(expected.len() - 1),
            );
        }
        // A call to the interpreter goes through a trampoline at the end of the caller.
        if let [Seen::Compiled(top, _), Seen::Compiled(caller, _), ..] = expected[..]
            && top == caller
            && blob(&code.jvm, now.pc).is_some_and(|it| is_past_the_method(&code.jvm, &it, now.pc))
            && found.len() < expected.len()
        {
            expected.remove(0);
        }
        found.len() == expected.len()
            && found.into_iter().zip(&expected).all(|(frame, seen)| matches(frame, seen))
    }
}

fn matches(frame: &Frame, seen: &Seen) -> bool {
    match *seen {
        Seen::Interpreted(method) => {
            frame.kind() == FrameKind::Interpreted && frame.address == method && frame.identity != 0
        }
        Seen::Compiled(blob, offset) => {
            frame.kind() == FrameKind::Compiled
                && frame.address == blob
                && offset.is_none_or(|it| it == frame.position())
        }
        Seen::Native(library, offset) => {
            frame.kind() == FrameKind::Native
                && frame.identity == library
                && offset.is_none_or(|it| it == frame.address)
        }
    }
}

fn blob(jvm: &Jvm, pc: u64) -> Option<Blob> {
    blob_containing(&jvm.memory, &jvm.layout, pc).filter(|_| !jvm.layout.interpreter.contains(pc))
}

fn stub_name(jvm: &Jvm, pc: u64) -> Option<String> {
    let stub = blob(jvm, pc).filter(|it| it.kind == BLOB_STUB)?;
    jvm.blobs.header(&jvm.memory, &stub)?.name(&jvm.memory)
}

fn is_method_entry(jvm: &Jvm, pc: u64) -> bool {
    jvm.layout.interpreter.contains(pc)
        && jvm.codelets.iter().any(|it| it.is_method_entry && it.code.start == pc)
}

fn is_past_the_method(jvm: &Jvm, blob: &Blob, pc: u64) -> bool {
    blob.kind == BLOB_JAVA_METHOD
        && pc >= jvm.blobs.header(&jvm.memory, blob).unwrap().trampolines().unwrap()
}

impl fmt::Display for Shadow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pcs: Vec<_> = self.calls.iter().rev().map(|call| call.pc).collect();
        write!(f, "calls from {pcs:x?}")
    }
}
