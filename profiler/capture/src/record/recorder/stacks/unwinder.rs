//! Walks stacks in userspace for all JVMs, and checks the walks that the kernel has made.

use std::time::{Duration, Instant};

use jprof_common::record::{
    EVENT_SWITCH, FLAG_CONTEXT_MISSED, FLAG_GUESSED, Frame, FrameKind, Outcome,
};

use super::JvmReader;
use crate::{
    record::{kernel::KernelMaps, recorder::clock::monotonic_nanos},
    unwind::{
        native::Libraries,
        raw_sample::RawSample,
        symbolize::WalkedStack,
        walker::{Walker, walk_again},
    },
};

/// Code that a second walk reads this soon after the sample is taken to be what was running.
const TRUSTED_DELAY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Unwinder {
    pub libraries: Libraries,
    pub walker: Walker,
    /// How many samples have been walked a second time.
    pub walked_again: u64,
}

impl Unwinder {
    /// Returns the stack of a sample. If the kernel had to guess, this walks the stack again and
    /// teaches the kernel the rules that it lacked. Sets `polls_soon` for a stack with a library
    /// that can be unloaded.
    pub fn check<'a>(
        &mut self,
        sample: &RawSample<'a>,
        reader: &mut JvmReader,
        maps: &mut dyn KernelMaps,
        polls_soon: &mut bool,
    ) -> WalkedStack<'a> {
        let header = sample.header;
        let now = monotonic_nanos();
        let instant = Instant::now();
        let mut last_library = 0;
        for frame in sample.frames.iter().filter(|frame| frame.kind() == FrameKind::Native) {
            if std::mem::replace(&mut last_library, frame.identity) != frame.identity {
                *polls_soon |=
                    reader.code.space.check(frame.identity, instant, &mut self.libraries);
            }
        }
        let mut stack = WalkedStack {
            thread: reader.thread(header, sample.thread_name),
            time: header.time,
            kernel_frames: sample.kernel_frames.into(),
            frames: sample.frames.clone(),
            outcome: Outcome::from_code(header.outcome),
            has_guessed: header.flags & FLAG_GUESSED != 0,
            is_at_switch: header.event == EVENT_SWITCH || header.is_held_tick != 0,
            context: reader
                .contexts
                .decode(sample.context, header.flags & FLAG_CONTEXT_MISSED != 0),
        };
        if let Some(snapshot) = &sample.snapshot {
            let JvmReader { code, symbols, .. } = reader;
            let is_fresh = Duration::from_nanos(now.saturating_sub(header.time)) < TRUSTED_DELAY;
            let is_trusted = |frame: &Frame| is_fresh || symbols.knew_at(frame, header.time);
            let again = walk_again(
                &mut self.walker,
                code,
                &mut self.libraries,
                sample,
                snapshot,
                is_trusted,
            );
            for used in &again.used {
                let mut rules = |offsets| code.rules_around(used, offsets);
                maps.teach(used.code, used.offset, used.rule, &mut rules);
            }
            stack.frames = again.frames.into();
            stack.outcome = again.outcome;
            stack.has_guessed = again.has_guessed;
            self.walked_again += 1;
        }
        stack
    }
}
