//! Records of which samples a recording failed to keep, and when. They travel with the samples into
//! every output.

use std::ops::Deref;

use crate::{SaturatingSum, events::Event, text::share, time::TimeRange};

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

impl LossKind {
    pub const ALL: [Self; 2] = [Self::Samples, Self::Stacks];

    /// Returns the name under which files store the kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Stacks => "stacks",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// Samples from one range of time that were lost, or that lost their stacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The range is on the same clock as that of its batch.
    pub range: TimeRange,
    /// This is `None` if the samples may have been of any event that was recorded.
    pub event: Option<Event>,
    /// The number of samples. They are not counted in [`crate::samples::Quality::outcomes`],
    /// whatever the kind of loss.
    pub samples: u64,
    pub kind: LossKind,
}

impl Loss {
    /// Whether samples of this event can be among those that were lost.
    pub fn concerns(&self, event: Event) -> bool {
        self.event.is_none_or(|own| own == event)
    }

    /// Keeps the part that lies in `window`, as if the samples had been lost at an even pace. Returns
    /// whether there is one. The count is rounded up, so that no range that may lack samples hides it.
    pub fn clip(&mut self, window: &TimeRange) -> bool {
        let length = self.range.end.saturating_sub(self.range.start);
        if length == 0 {
            return window.contains(&self.range.start);
        }
        self.range = self.range.start.max(window.start)..self.range.end.min(window.end);
        let inside = self.range.end.saturating_sub(self.range.start);
        self.samples =
            (u128::from(self.samples) * u128::from(inside)).div_ceil(length.into()) as u64;
        inside != 0
    }
}

/// The losses of a profile, in bounded memory. Joining them widens their ranges, and keeps their
/// counts exact.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Losses(Vec<Loss>);

impl Losses {
    /// Returns how many samples had this kind of loss.
    pub fn count(&self, kind: LossKind) -> u64 {
        let of_kind = self.iter().filter(|loss| loss.kind == kind);
        of_kind.map(|loss| loss.samples).saturating_sum()
    }

    /// Returns a clause for each kind of loss, which tells the user what it does to the figures.
    /// `taken` counts all samples, lost or not.
    pub fn describe(&self, taken: u64) -> impl Iterator<Item = String> {
        LossKind::ALL.into_iter().filter_map(move |kind| {
            let lost = Some(self.count(kind)).filter(|count| *count != 0)?;
            let is_bound = self.iter().any(|loss| loss.kind == kind && loss.event.is_none());
            let bound = if is_bound { "up to " } else { "" };
            let effect = match kind {
                LossKind::Samples => "were lost, so the amounts are too low".into(),
                LossKind::Stacks => format!("lost their stacks, and count under {STACK_LOST}"),
            };
            Some(format!("{bound}{} of the samples ({lost}) {effect}", share(lost, taken)))
        })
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

    /// Joins about half of all pairs of neighbouring losses, choosing those that give the shortest
    /// ranges.
    fn join_neighbours(&mut self) {
        let joined_length = |first: &Loss, next: &Loss| {
            let is_alike = (first.event, first.kind) == (next.event, next.kind);
            is_alike.then(|| first.range.end.max(next.range.end).saturating_sub(first.range.start))
        };
        self.0.sort_by_key(|loss| (loss.event, loss.kind, loss.range.start));
        let mut lengths =
            Vec::from_iter(self.0.windows(2).filter_map(|pair| joined_length(&pair[0], &pair[1])));
        lengths.sort_unstable();
        let Some(&median) = lengths.get(lengths.len() / 2) else { return };
        self.0.dedup_by(|next, first| {
            let is_joined = joined_length(first, next).is_some_and(|length| length <= median);
            if is_joined {
                first.range.end = first.range.end.max(next.range.end);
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
                losses.extend([&Loss { range: second..second + 1, event: None, samples, kind }]);
            }
        }
        assert_eq!(losses.count(LossKind::Samples), 30_000);
        assert_eq!(losses.count(LossKind::Stacks), 50_000);
        assert!(losses.len() <= MAX_LOSSES);
        assert!(losses.iter().all(|loss| loss.range.end - loss.range.start < 500), "{losses:?}");
    }
}
