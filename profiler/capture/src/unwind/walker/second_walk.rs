//! Walks a stack again in userspace. When the kernel lacks the unwind rule for a frame, it guesses
//! where the caller is, and sends a copy of the stack with the sample so that the guess can be
//! checked.

use foldhash::HashMap;
use jprof_common::{
    memory::Memory,
    record::{Frame, FrameKind, Outcome, PAGE_BYTES},
};

use super::{Code, UsedRule, Walker};
use crate::{
    target::process::Remote,
    unwind::{
        ends,
        native::Libraries,
        raw_sample::{RawSample, Snapshot},
    },
};

/// An upper bound on the size of HotSpot's `JavaThread`.
const THREAD_BYTES: u64 = 4096;

pub struct SecondWalk {
    pub frames: Vec<Frame>,
    pub outcome: Outcome,
    pub has_guessed: bool,
    /// The rules that this walk used, which the kernel should be given.
    pub used: Vec<UsedRule>,
}

/// Walks the copy of a sample's stack, up to the frame at which it agrees with the kernel's walk
/// again. Code can be freed, and other code take its place, before this walk reads it, so each
/// frame keeps the compile id or method hash that the kernel saw. A frame that the kernel missed
/// must pass `is_trusted`.
pub fn walk_again(
    walker: &mut Walker,
    code: &mut Code,
    libraries: &mut Libraries,
    sample: &RawSample<'_>,
    snapshot: &Snapshot,
    is_trusted: impl Fn(&Frame) -> bool,
) -> SecondWalk {
    let stack =
        SavedStack { snapshot, thread: sample.header.thread, live: code.jvm.memory.clone() };
    let rejoin = Some(&snapshot.rejoin).filter(|point| point.sp != 0);
    let mut walked = walker.walk(code, libraries, &stack, &snapshot.start, rejoin);
    let first_outcome = Outcome::from_code(sample.header.outcome);

    let is_java =
        |frame: &Frame| matches!(frame.kind(), FrameKind::Interpreted | FrameKind::Compiled);
    let witnessed = sample.frames.iter().filter(|frame| is_java(frame) && frame.identity != 0);
    let witnessed: HashMap<u64, &Frame> = witnessed.map(|frame| (frame.address, frame)).collect();
    // These outcomes mean that the code is gone, perhaps with the whole JVM, or that the copy of
    // the stack is too short.
    let mut has_failed =
        matches!(walked.outcome, Some(Outcome::UnknownCode | Outcome::UnreadableStack));
    for frame in walked.frames.iter_mut().filter(|frame| is_java(frame)) {
        match witnessed.get(&frame.address) {
            Some(seen) if seen.identity != frame.identity => {
                has_failed = true;
                *frame = **seen;
            }
            None if !is_trusted(frame) => frame.identity = 0,
            _ => {}
        }
    }

    let first_walk_from = |start: u64| {
        ends::from_depth(
            &sample.frames,
            sample.header.depth.into(),
            start.min(u32::MAX.into()) as usize,
        )
    };
    restore_frozen(&mut walked.frames, first_walk_from(snapshot.thawed));

    let keeps_guess = has_failed && first_outcome <= Outcome::Truncated;
    let (mut frames, outcome) = match walked.outcome {
        _ if keeps_guess => (sample.frames.to_vec(), first_outcome),
        Some(outcome) => (walked.frames, outcome),
        None => {
            let mut frames = walked.frames;
            frames.extend(first_walk_from(snapshot.rejoin.depth));
            (frames, first_outcome)
        }
    };
    ends::shorten(&mut frames);
    SecondWalk {
        frames,
        outcome,
        has_guessed: keeps_guess || walked.has_guessed,
        used: walked.used,
    }
}

/// A virtual thread has older frames frozen in the heap. The second walk comes too late to read
/// them, and leaves a gap. This fills the gap from the kernel's walk, which needed no guess for
/// them. `beyond` is that walk's frames past those on the carrier's stack.
fn restore_frozen(second: &mut Vec<Frame>, beyond: &[Frame]) {
    let find = |frames: &[Frame], kind| frames.iter().position(|frame| frame.kind() == kind);
    if let Some(gap) = find(second, FrameKind::FrozenGap)
        && let Some(entry) = find(beyond, FrameKind::ContinuationEntry)
    {
        second.splice(gap..=gap, beyond[..entry].iter().copied());
    }
}

struct SavedStack<'a> {
    snapshot: &'a Snapshot,
    thread: u64,
    live: Remote,
}

impl Memory for SavedStack<'_> {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        // A safepoint's stub finds its return address in the `JavaThread` structure, where it stays
        // for a while, so that is read from the live process.
        let is_copied = self.snapshot.pages.contains_key(&(address & !(PAGE_BYTES as u64 - 1)));
        if !is_copied && address.wrapping_sub(self.thread) < THREAD_BYTES {
            return self.live.read(address, into);
        }
        while !into.is_empty() {
            let within = address as usize % PAGE_BYTES;
            let page = self.snapshot.pages.get(&(address - within as u64))?;
            let part = into.split_off_mut(..into.len().min(PAGE_BYTES - within))?;
            part.copy_from_slice(&page[within..within + part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frozen_frames_come_from_the_first_walk_if_it_reached_them() {
        let [top, thawed, frozen, carrier] =
            [1, 2, 3, 4].map(|address| Frame::new(FrameKind::Compiled, address, 1, 0));
        let [gap, entry] = [FrameKind::FrozenGap, FrameKind::ContinuationEntry]
            .map(|kind| Frame::new(kind, 0, 0, 0));
        let late = [top, thawed, gap, entry, carrier];
        let restored = |first: &[Frame], thawed| {
            let mut second = late.to_vec();
            restore_frozen(&mut second, ends::from_depth(first, first.len(), thawed));
            second
        };
        assert_eq!(
            restored(&[thawed, frozen, frozen, entry], 1),
            [top, thawed, frozen, frozen, entry, carrier]
        );
        assert_eq!(
            restored(&[thawed, frozen, gap, entry], 1),
            [top, thawed, frozen, gap, entry, carrier]
        );
        assert_eq!(restored(&[thawed, frozen], 1), late);
        assert_eq!(restored(&[top, entry], usize::MAX), late);
    }
}
