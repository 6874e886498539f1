//! What a recording failed to keep, and when. It travels with the samples into every output.

use std::ops::Deref;

use crate::{events::Event, samples::Span};

/// The marker frame that a sample has in place of a stack that was lost.
pub const STACK_LOST: &str = "[stack lost]";
/// A profile keeps at most this many losses apart. Past that, neighbours in time are joined.
const MAX_LOSSES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LossKind {
    /// The samples are gone, and their weight with them, so totals are too low.
    Samples,
    /// Only the stacks are gone. The samples keep their time and weight, under [`STACK_LOST`].
    Stacks,
}

/// Samples that were taken in one stretch of time, and could not be kept whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// On the same clock as the span of its batch.
    pub span: Span,
    /// `None` if the samples can have been of any event that was recorded.
    pub event: Option<Event>,
    /// None of these is counted in [`crate::samples::Quality::outcomes`], whatever the kind.
    pub samples: u64,
    pub kind: LossKind,
}

impl Loss {
    /// Whether samples of this event can be among those that were lost.
    pub fn concerns(&self, event: Event) -> bool {
        self.event.is_none_or(|own| own == event)
    }
}

/// The losses of a profile, in bounded memory. Joining them widens their spans, and keeps their
/// counts exact.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Losses(Vec<Loss>);

impl Losses {
    /// How many samples were lost in this way.
    pub fn count(&self, kind: LossKind) -> u64 {
        let of_kind = self.iter().filter(|loss| loss.kind == kind);
        of_kind.map(|loss| loss.samples).fold(0, u64::saturating_add)
    }

    fn add(&mut self, loss: &Loss) {
        if loss.samples == 0 {
            return;
        }
        self.0.push(loss.clone());
        if self.0.len() > MAX_LOSSES {
            self.join_neighbours();
        }
    }

    /// Joins the half of all neighbours that gives the shortest spans.
    fn join_neighbours(&mut self) {
        let joined_length = |first: &Loss, next: &Loss| {
            let is_alike = (first.event, first.kind) == (next.event, next.kind);
            is_alike.then(|| first.span.end.max(next.span.end).saturating_sub(first.span.start))
        };
        self.0.sort_by_key(|loss| (loss.event, loss.kind, loss.span.start));
        let mut lengths =
            Vec::from_iter(self.0.windows(2).filter_map(|pair| joined_length(&pair[0], &pair[1])));
        lengths.sort_unstable();
        let Some(&median) = lengths.get(lengths.len() / 2) else { return };
        self.0.dedup_by(|next, first| {
            let is_joined = joined_length(first, next).is_some_and(|length| length <= median);
            if is_joined {
                first.span.end = first.span.end.max(next.span.end);
                first.samples = first.samples.saturating_add(next.samples);
            }
            is_joined
        });
    }
}

impl Deref for Losses {
    type Target = [Loss];

    fn deref(&self) -> &[Loss] {
        &self.0
    }
}

impl<'a> Extend<&'a Loss> for Losses {
    fn extend<T: IntoIterator<Item = &'a Loss>>(&mut self, losses: T) {
        losses.into_iter().for_each(|loss| self.add(loss));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_losses_takes_bounded_room_and_keeps_its_counts() {
        let mut losses = Losses::default();
        for second in 1..=10_000 {
            for (kind, samples) in [(LossKind::Samples, 3), (LossKind::Stacks, 5)] {
                losses.extend([&Loss { span: second..second + 1, event: None, samples, kind }]);
            }
        }
        assert_eq!(losses.count(LossKind::Samples), 30_000);
        assert_eq!(losses.count(LossKind::Stacks), 50_000);
        assert!(losses.len() <= MAX_LOSSES);
        assert!(losses.iter().all(|loss| loss.span.end - loss.span.start < 500), "{losses:?}");
    }
}
