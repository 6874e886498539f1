//! While a thread deoptimizes a frame, its stack does not lead from the stub that does so to its callers.

use jprof_common::{
    memory::Memory,
    record::{Frame, FrameKind},
    unwind::{Anchor, Registers, Start},
};

use super::Stack;
use crate::hotspot::Jvm;

/// If the thread is deoptimizing, corrects the frames in `walked` and returns the caller from which
/// the walk should go on. `end` has the registers at which `walked` ended.
pub fn mend(
    walked: &mut Stack,
    end: &Registers,
    jvm: &Jvm,
    stack: &impl Memory,
    start: &Start,
) -> Option<Anchor> {
    let stub = walked.frames.iter().position(|frame| frame.kind() == FrameKind::Stub)?;
    if start.deoptimized == 0 {
        // Entered for an exception, the stub has no return address until it has saved all registers.
        let lacks_caller = end.pc == 0 && stub + 1 == walked.frames.len();
        let pc = Some(start.exception_pc)
            .filter(|pc| lacks_caller && jvm.layout.code_cache.contains(*pc))?;
        return Some(Anchor { sp: end.sp(), pc, fp: end.fp() });
    }
    let deoptimized = jvm.deoptimizations.read(stack, start.deoptimized)?;
    walked.frames.truncate(stub + 1);
    walked.frames.extend(deoptimized.scopes.iter().map(|scope| {
        let cookie = jvm.methods.identify(&jvm.memory, scope.method).unwrap_or_default().cookie;
        Frame::new(FrameKind::Interpreted, scope.method, cookie, scope.bytecode_index)
    }));
    // The JVM passes over frozen frames, to the entry of their continuation.
    if deoptimized.caller.sp == start.continuation_entry {
        walked.frames.push(Frame::new(FrameKind::FrozenGap, 0, 0, 0));
    }
    Some(deoptimized.caller)
}
