//! Keeps the frames of a stack that matter most, for a place that has no room for all.

use jprof_model::{frames::Line, samples::Batch};

use super::method::Method;

/// This many Java frames at the leaf end are kept, whoever wrote them.
const LEAF_FRAMES: usize = 6;
const MAX_FRAMES: usize = 24;

/// The leaf of a Java stack and the application's frames, leaf first, without generated methods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShortStack {
    /// Each frame has its distance from the leaf.
    pub frames: Box<[(usize, Line)]>,
    /// How many Java frames the whole stack has.
    pub depth: usize,
}

impl ShortStack {
    /// `methods` are the stack's Java methods, leaf first.
    pub(super) fn of(batch: &Batch, stack: u32, methods: &[&Method]) -> Self {
        let lines = batch.table.lines(stack).filter(|line| line.kind.is_java()).enumerate();
        let written = lines.filter(|(index, _)| methods[*index].written.is_some());
        let kept = written.filter(|(index, _)| *index < LEAF_FRAMES || methods[*index].is_own());
        let frames = kept.take(MAX_FRAMES).map(|(index, line)| (index, line.clone())).collect();
        Self { frames, depth: methods.len() }
    }
}
