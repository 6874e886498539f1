//! Says when a cause struck, under which span, and with which stack.

use jprof_model::{request::SpanId, samples::TimeRange};

use super::{ShortStack, envelope, intersection, length, ranked, slice::Slice};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The time from the first sight of the cause to the last. Other causes can lie in between.
    pub range: TimeRange,
    /// The span that was current for nearly all of the cause's time, if there is one. The range then
    /// covers only the time under that span.
    pub span: Option<SpanId>,
    /// The stack that had most of the time.
    pub stack: ShortStack,
}

impl Placement {
    /// `slices` are those of one cause, which lies within `bounds`.
    pub(super) fn of(slices: &[&Slice], bounds: &TimeRange) -> Self {
        let (span, range) = under_one_span(slices).unzip();
        let windows = slices.iter().map(|it| it.window().clone()).filter(|it| it.end != 0);
        let range = range.or_else(|| envelope(windows)).unwrap_or(bounds.clone());
        let steps = || slices.iter().filter_map(|it| Some((it.step.as_ref()?, it.nanos)));
        let paths = ranked(steps().map(|(step, nanos)| (step.site.path, nanos)));
        let heaviest = steps().find(|(step, _)| step.site.path == paths[0].0);
        let stack = heaviest.map(|(step, _)| step.site.stack.clone()).unwrap_or_default();
        Self { range: intersection(bounds, &range), span, stack }
    }
}

/// Returns the span that has nearly all of the slices' time, and when the slices saw it.
fn under_one_span(slices: &[&Slice]) -> Option<(SpanId, TimeRange)> {
    let nanos: u64 = slices.iter().map(|it| it.nanos).sum();
    // A thread that was found through a wake-up can have the span of any other request.
    let own = slices.iter().filter(|it| it.helper.is_none());
    let steps = own.filter_map(|it| Some((it, it.step.as_ref().filter(|it| it.span.is_known())?)));
    let spans = ranked(steps.clone().map(|(slice, step)| (step.span, slice.nanos)));
    let (span, _) = *spans.first().filter(|(_, part)| *part >= nanos / 5 * 4)?;
    // An estimate stands for the time around it, but its span is known only for the time that it saw.
    let seen = steps.filter(|(_, step)| step.span == span).map(|(slice, step)| {
        if slice.range.is_empty() { step.seen.clone() } else { slice.range.clone() }
    });
    // One or two ticks are too few to show how long their span lasted.
    Some((span, envelope(seen).filter(|it| length(it) >= nanos / 2)?))
}
